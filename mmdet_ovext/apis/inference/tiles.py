"""Overlapping tiles for small objects, and the merging of their boxes across seams."""

import math
from collections.abc import Sequence
from itertools import combinations, product

import torch
from mmdet.structures.bbox import bbox_overlaps
from mmengine.structures import InstanceData
from torch import Tensor
from torchvision.ops import box_iou

Window = tuple[int, int, int, int]  # xyxy pixels

MAX_TILES = 1000  # of one picture
OVERLAP = 0.25  # of a tile's side
LEVEL_RATIO = 3  # of the sides of tiles in neighbouring levels of the pyramid
STRETCH = 0.1  # of its side, which a tile may grow by to save a row or a column
SEAM_IOU = 0.5
PART_IOU, PART_INSIDE = 0.05, 0.7  # such as the head of a dog that another window shows whole
EDGE = 0.02  # of a tile's side: a box this near a seam is cut by it
PARTNER_SCORE = 0.25  # of an object's score, from which another view may correct its box


def tile_windows(width: int, height: int, side: float) -> list[Window]:
    """Return the whole picture, then a pyramid of tiles from ``side`` pixels up.

    An object that is too large for the overlap of one level is large enough for the next.

    Raises:
        ValueError: If that takes more than ``MAX_TILES``.
    """
    windows = [(0, 0, width, height)]
    while True:
        across, down = (_count(length, side) for length in (width, height))
        if across * down == 1:
            return windows
        if (total := len(windows) + across * down) > MAX_TILES:
            raise ValueError(
                f'a picture of {width} x {height} would need over {total - 1:,} tiles for objects '
                f'that small, and the limit is {MAX_TILES:,}: raise min_object (--min-object)'
            )
        spans = product(_spans(height, side, down), _spans(width, side, across))
        windows += [(x1, y1, x2, y2) for (y1, y2), (x1, x2) in spans]
        side *= LEVEL_RATIO


def _count(length: int, side: float) -> int:
    longest = side * (1 + STRETCH)
    return max(1, math.ceil((length - OVERLAP * longest) / ((1 - OVERLAP) * longest)))


def _spans(length: int, side: float, count: int) -> list[tuple[int, int]]:
    if count == 1:
        return [(0, length)]
    size = math.ceil(max(side, length / (count - OVERLAP * (count - 1))))
    starts = (round(index * (length - size) / (count - 1)) for index in range(count))
    return [(start, start + size) for start in starts]


def merge_views(
    found: InstanceData, windows: Sequence[Window], *, any_name: bool
) -> tuple[Tensor, Tensor]:
    """Find the boxes of different windows that show one object, and keep the best of each.

    Two boxes do if they agree on the part of the picture that both windows hold, or if one is a
    part of the other under the same name. A box is only ever dropped for a better one, so an
    image's best score does not depend on the threshold.

    Args:
        found: By falling score: ``bboxes`` in pixels of the picture, ``scores``, ``labels``, and
            ``views`` that index ``windows``.
        windows: The whole picture first.
        any_name: Boxes with different labels can be one object.

    Returns:
        The indices of the boxes kept, (K,), and their objects' boxes, (K, 4). Where a seam cuts
        the best box, that is the best whole view of the object, or else the union of its pieces.
    """
    boxes, scores, views = found.bboxes, found.scores, found.views
    frames = boxes.new_tensor(windows)
    cut, view_of = _is_cut(boxes, frames[views], frames[0]).tolist(), views.tolist()
    groups, leaders = {n: [n] for n in range(len(boxes))}, list(range(len(boxes)))
    for _, *pair in sorted(_matches(found, frames, any_name), reverse=True):
        first, second = sorted(leaders[number] for number in pair)
        # Boxes of one window are different objects.
        if {view_of[n] for n in groups[first]}.isdisjoint(view_of[n] for n in groups[second]):
            for number in groups[second]:
                leaders[number] = first
            groups[first] += groups.pop(second)

    kept = torch.tensor(list(groups), dtype=torch.long)
    merged = boxes[kept]
    for row, (leader, members) in enumerate(groups.items()):
        if cut[leader] and len(members) > 1:
            trusted = [n for n in sorted(members) if scores[n] >= PARTNER_SCORE * scores[leader]]
            pieces = boxes[[n for n in trusted if not cut[n]][:1] or trusted]
            merged[row] = torch.cat([pieces[:, :2].amin(dim=0), pieces[:, 2:].amax(dim=0)])
    return kept, merged


def _is_cut(boxes: Tensor, frames: Tensor, picture: Tensor) -> Tensor:
    reach = EDGE * (frames[:, 2:] - frames[:, :2]).repeat(1, 2)
    return (((boxes - frames).abs() <= reach) & (frames != picture)).any(dim=1)


def _inside(first: Tensor, second: Tensor) -> Tensor:
    """Return the share of the smaller of each two boxes that lies in the other."""
    return bbox_overlaps(first, second, 'iof').maximum(bbox_overlaps(second, first, 'iof').T)


def _matches(found: InstanceData, frames: Tensor, any_name: bool) -> list[tuple]:
    """List the IoU and the indices of each two boxes that agree where their windows meet."""
    boxes, labels, views = found.bboxes, found.labels, found.views
    members = {view: torch.where(views == view)[0] for view in views.unique().tolist()}
    meet = (box_iou(frames, frames) > 0).tolist()
    matches: list[tuple] = []
    for a, b in combinations(members, 2):
        if meet[a][b]:
            low = torch.maximum(frames[a, :2], frames[b, :2]).repeat(2)
            high = torch.minimum(frames[a, 2:], frames[b, 2:]).repeat(2)
            shared = [boxes[members[view]].clamp(low, high) for view in (a, b)]
            ious, alike = box_iou(*shared), labels[members[a], None] == labels[members[b]]
            is_part = alike & (ious > PART_IOU) & (_inside(*shared) > PART_INSIDE)
            rows, columns = torch.where(((ious > SEAM_IOU) & (alike | any_name)) | is_part)
            fields = ious[rows, columns], members[a][rows], members[b][columns]
            matches += zip(*(field.tolist() for field in fields), strict=True)
    return matches
