"""From a detector's boxes in each window of an image to those that a request reports."""

from collections.abc import Sequence

import torch
from mmengine.structures import InstanceData
from torch import Tensor
from torchvision.ops import box_iou, nms

from .request import Request
from .tiles import Window, merge_views

SAME_OBJECT_IOU = 0.7  # a rider and a horse, or a cat and its cushion, stay below it
RIVAL_IOU = 0.5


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
    found.whole_boxes = found.bboxes
    if len(windows) > 1:
        kinds = torch.zeros_like(found.labels) if request.one_box else found.labels
        kept, boxes = merge_views(found.bboxes, found.scores, kinds, found.views, windows)
        found = found[kept]
        found.whole_boxes = boxes
    if request.ignore:
        found = found[~_taken_by_rivals(found, len(request.names))]
    found = found[: request.num_kept(found.scores.tolist())]
    labels = torch.tensor(request.labels)[found.labels]
    return InstanceData(
        bboxes=found.whole_boxes,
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
    found = _best_first(found[found.scores.double() > request.score_thr])
    return found[nms(found.bboxes, found.scores, SAME_OBJECT_IOU)] if request.one_box else found


def _best_first(found: InstanceData) -> InstanceData:
    return found[found.scores.argsort(descending=True, stable=True)]


def _taken_by_rivals(found: InstanceData, num_classes: int) -> Tensor:
    """Mark the boxes of ignored names, and those on an object that such a name fits best."""
    is_rival = found.labels >= num_classes
    winners = nms(found.bboxes, found.scores, SAME_OBJECT_IOU)
    rivals = winners[is_rival[winners]]
    beaten = found.scores[:, None] < found.scores[rivals]
    return is_rival | (beaten & (box_iou(found.bboxes, found.bboxes[rivals]) > RIVAL_IOU)).any(1)
