"""From a detector's boxes in each window of an image to those that a request reports."""

from collections.abc import Sequence

import torch
from mmengine.structures import InstanceData
from torchvision.ops import box_iou, nms

from .request import Request
from .tiles import Window, merge_views

SAME_OBJECT_IOU = 0.7  # a rider and a horse, or a cat and its cushion, stay below it
RIVAL_IOU = 0.6
RIVAL_FLOOR = 0.01  # fixed, so that a threshold changes no score


def score_floor(request: Request) -> float:
    """Return the score at or under which a detector may leave a box out."""
    assert request.score_thr is not None
    return min(request.score_thr, RIVAL_FLOOR) if request.ignore else request.score_thr


def select_boxes(
    answers: Sequence[InstanceData], windows: Sequence[Window], request: Request
) -> InstanceData:
    """Return the image's boxes, best first, with labels that index ``request.names``.

    Args:
        answers: Of each window, in its own pixels, with labels that index ``request.prompt``.
        windows: The whole picture, then any tiles.
        request: An accepted one.
    """
    parts = [
        _in_picture(*x, view, request) for view, x in enumerate(zip(answers, windows, strict=True))
    ]
    found = _best_first(InstanceData.cat(parts))
    if len(windows) > 1:
        kept, boxes = merge_views(found, windows, any_name=request.one_box)
        found = found[kept]
        found.bboxes = boxes
    found = found[: request.num_kept(found.scores.tolist())]
    labels = torch.tensor(request.labels)[found.labels]
    return InstanceData(
        bboxes=found.bboxes,
        scores=found.scores,
        labels=labels,
        label_names=[request.names[label] for label in labels.tolist()],
    )


def _in_picture(answer: InstanceData, window: Window, view: int, request: Request) -> InstanceData:
    found = InstanceData(
        bboxes=answer.bboxes + answer.bboxes.new_tensor(window[:2] * 2),
        scores=answer.scores,
        labels=answer.labels,
        views=torch.full_like(answer.labels, view),
    )
    is_rival = found.labels >= len(request.names)
    rivals, found = found[is_rival & (found.scores > RIVAL_FLOOR)], found[~is_rival]
    if len(rivals):
        # A detector's false alarm often outscores the thing's right name, but not by much.
        same_object = box_iou(found.bboxes, rivals.bboxes) > RIVAL_IOU
        found.scores = found.scores - (same_object * rivals.scores).amax(dim=1)
    found = _best_first(found[found.scores.double() > request.score_thr])
    return found[nms(found.bboxes, found.scores, SAME_OBJECT_IOU)] if request.one_box else found


def _best_first(found: InstanceData) -> InstanceData:
    return found[found.scores.argsort(descending=True, stable=True)]
