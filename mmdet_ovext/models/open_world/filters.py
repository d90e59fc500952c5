"""Which of an image's proposals may become unknown boxes."""

from dataclasses import dataclass

import torch
from mmdet.structures.bbox import bbox_overlaps
from torch import Tensor
from torchvision.ops import box_area, nms


def best_overlap(boxes: Tensor, others: Tensor) -> Tensor:
    """Return each box's largest IoU with ``others``."""
    overlaps = bbox_overlaps(boxes, others)  # (N, M)
    return torch.cat([overlaps, boxes.new_zeros(len(boxes), 1)], dim=1).amax(dim=1)


@dataclass(frozen=True, kw_only=True)
class ProposalFilter:
    """Drops boxes of odd shapes, those on known objects, and repeats.

    Attributes:
        min_area: As a share of the image.
        max_area: Likewise.
        max_aspect: The long side over the short one.
        max_known_iou: With any known box.
        max_inside_known: The share of a box that may lie in one known box; more is a part of it.
        known_iou_power: Scores are multiplied by (1 - IoU with a known box) to this power.
        nms_iou: Among the boxes that are left.
        max_per_image: The best that many are kept.
        min_part_iou: ``max_inside_known`` spares a box whose IoU with the known box is below this.
            So small a box is an object of its own, such as a cup on a labelled table.
    """

    min_area: float
    max_area: float
    max_aspect: float
    max_known_iou: float
    max_inside_known: float
    known_iou_power: float
    nms_iou: float
    max_per_image: int
    min_part_iou: float = 0.0

    def __call__(
        self, boxes: Tensor, scores: Tensor, known: Tensor, size: tuple[int, int]
    ) -> tuple[Tensor, Tensor]:
        """Return the boxes kept, clipped to ``size`` (width, height), and their falling scores."""
        boxes = boxes.clamp(min=0).minimum(boxes.new_tensor(size * 2))
        area = box_area(boxes) / (size[0] * size[1])
        short, long = (boxes[:, 2:] - boxes[:, :2]).sort(dim=1).values.unbind(dim=1)
        known_iou = best_overlap(boxes, known)
        inside = bbox_overlaps(boxes, known, mode='iof') > self.max_inside_known  # (N, M)
        is_part = (inside & (bbox_overlaps(boxes, known) >= self.min_part_iou)).any(dim=1)
        good = (
            (short >= 1)
            & (long <= self.max_aspect * short)
            & (area >= self.min_area)
            & (area <= self.max_area)
            & (known_iou <= self.max_known_iou)
            & ~is_part
        )
        boxes, scores = boxes[good], (scores * (1 - known_iou) ** self.known_iou_power)[good]
        kept = nms(boxes, scores, self.nms_iou)[: self.max_per_image]
        return boxes[kept], scores[kept]
