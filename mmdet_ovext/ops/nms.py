"""Class-wise NMS of shared boxes as one operator, which exports as ONNX's NonMaxSuppression."""

import torch
from torch import Tensor
from torchvision.ops import nms

_LIBRARY = torch.library.Library('mmdet_ovext', 'FRAGMENT')
_LIBRARY.define(
    'class_nms(Tensor boxes, Tensor scores, Tensor floor, float? iou, int limit) -> Tensor'
)


def class_nms(
    boxes: Tensor, scores: Tensor, *, floor: float | Tensor, iou: float | None, limit: int
) -> Tensor:
    """Select each class's boxes independently of the other classes.

    Args:
        boxes: (Q, 4) xyxy.
        scores: (C, Q), or (Q,) for one class.
        floor: Boxes must score above it.
        iou: The overlap above which a box suppresses a weaker one. None for no NMS.
        limit: The most boxes of one class.

    Returns:
        Indices into the flattened ``scores``: class by class, best first.
    """
    floor = torch.as_tensor(floor, dtype=scores.dtype)
    return torch.ops.mmdet_ovext.class_nms(boxes, torch.atleast_2d(scores), floor, iou, limit)


def _class_nms(
    boxes: Tensor, scores: Tensor, floor: Tensor, iou: float | None, limit: int
) -> Tensor:
    def select(row: Tensor) -> Tensor:
        # NMS is greedy by score, so dropping low scores first never changes which other boxes stay.
        [kept] = torch.where(~(row <= floor))  # keeps a NaN, for the caller to report
        if iou is None or len(kept) < 2:
            return kept[row[kept].argsort(descending=True, stable=True)[:limit]]
        return kept[nms(boxes[kept], row[kept], iou)[:limit]]

    return torch.cat([select(row) + label * len(boxes) for label, row in enumerate(scores)])


_LIBRARY.impl('class_nms', _class_nms, 'CompositeExplicitAutograd')
