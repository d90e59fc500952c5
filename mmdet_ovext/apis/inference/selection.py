"""From a detector's boxes in each window of an image to those that a request reports."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from mmengine.structures import InstanceData
from torch import Tensor
from torchvision.ops import box_iou, nms

from ...models.detections import Detections
from .request import Request
from .tiles import Window, merge_views

SAME_OBJECT_IOU = 0.7  # a rider and a horse, or a cat and its cushion, stay below it
RIVAL_IOU = 0.6
RIVAL_FLOOR = 0.01  # fixed, so that a threshold changes no score


def score_floor(request: Request) -> float:
    """Return the score at or under which a detector may leave a box out."""
    assert request.score_thr is not None
    return min(request.score_thr, RIVAL_FLOOR) if request.ignore else request.score_thr


def thresholds(request: Request) -> Tensor:
    """Return what an image's best box must score above, and what its other boxes must: (2,).

    They are rounded down to fp32, so an fp32 score exceeds one exactly if it exceeds the original.
    """
    rest_thr = request.score_thr if request.rest_thr is None else request.rest_thr
    exact = np.array([request.score_thr, rest_thr], np.float64)
    near = exact.astype(np.float32)
    return torch.from_numpy(np.where(near > exact, np.nextafter(near, np.float32(-np.inf)), near))


def select_boxes(
    answers: Sequence[InstanceData], windows: Sequence[Window], request: Request
) -> InstanceData:
    """Return the image's boxes, best first, with labels that index ``request.names``.

    Args:
        answers: Of each window, in its own pixels, with labels that index ``request.prompt``.
        windows: The whole picture, then any tiles.
        request: An accepted one.
    """
    score_thr, rest_thr = thresholds(request)
    parts = [
        _suppress(_in_picture(answer, window), request, score_thr)
        for answer, window in zip(answers, windows, strict=True)
    ]
    merged = _merge(parts, windows, request) if len(windows) > 1 else parts[0]
    found = _report(merged, request, rest_thr).to_instances()
    found.label_names = [request.names[label] for label in found.labels.tolist()]
    return found


def select_untiled(found: Detections, thresholds: Tensor, request: Request) -> Detections:
    """:func:`select_boxes` for one window, from tensors to tensors."""
    return _report(_suppress(found, request, thresholds[0]), request, thresholds[1])


def _in_picture(answer: InstanceData, window: Window) -> Detections:
    boxes = answer.bboxes + answer.bboxes.new_tensor(window[:2] * 2)
    return Detections(boxes, answer.scores, answer.labels)


def _suppress(found: Detections, request: Request, score_thr: Tensor) -> Detections:
    """Apply the ignored names, the threshold, and NMS across names. The result is best first."""
    if request.ignore:
        is_rival = found.labels >= len(request.names)
        rivals, found = found.take(is_rival & (found.scores > RIVAL_FLOOR)), found.take(~is_rival)
        # A detector's false alarm often outscores the thing's right name, but not by much.
        penalties = (box_iou(found.bboxes, rivals.bboxes) > RIVAL_IOU) * rivals.scores
        found = found._replace(scores=found.scores - F.pad(penalties, (0, 1)).amax(dim=1))
    found = found.take(found.scores > score_thr).best_first()
    if request.one_box:
        return found.take(nms(found.bboxes, found.scores, SAME_OBJECT_IOU))
    return found


def _merge(parts: Sequence[Detections], windows: Sequence[Window], request: Request) -> Detections:
    found = Detections.cat(parts).to_instances()
    found.views = torch.cat([torch.full_like(x.labels, view) for view, x in enumerate(parts)])
    found = found[found.scores.argsort(descending=True, stable=True)]
    kept, boxes = merge_views(found, windows, any_name=request.one_box)
    return Detections(boxes, found.scores[kept], found.labels[kept])


def _report(found: Detections, request: Request, rest_thr: Tensor) -> Detections:
    """Hold all but the first box to ``rest_thr``, and number the classes as the caller did."""
    found = found.take((torch.arange(found.scores.size(0)) == 0) | (found.scores > rest_thr))
    return found._replace(labels=torch.tensor(request.labels).index_select(0, found.labels))
