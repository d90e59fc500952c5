"""From one name's score for every token to its boxes: score floor, NMS, cap and box voting."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import box_iou, nms


def select_tokens(
    boxes: Tensor, scores: Tensor, *, floor: float, nms_iou: float | None, limit: int
) -> Tensor:
    """Return the indices of at most ``limit`` tokens that score above ``floor``, best first."""
    # NMS is greedy by score, so dropping low scores first never changes which other boxes stay.
    [kept] = torch.where(~(scores <= floor))  # keeps a NaN, for the caller to report
    if nms_iou is None or len(kept) < 2:
        return kept[scores[kept].argsort(descending=True, stable=True)[:limit]]
    return kept[nms(boxes[kept], scores[kept], nms_iou)[:limit]]


def voters(boxes: Tensor, iou: float) -> Tensor:
    """Return (Q, Q): 1 where two boxes overlap by more than ``iou`` or are the same, else 0."""
    return (box_iou(boxes, boxes) > iou).fill_diagonal_(True).to(boxes)


def vote_boxes(boxes: Tensor, scores: Tensor, voters: Tensor) -> Tensor:
    """Replace each box by the score-weighted mean of its voters (Gidaris and Komodakis, 2015).

    All tokens vote, so a box does not depend on the score floor.
    """
    weights = scores.clamp(min=1e-12)[:, None]
    sums = voters @ (weights * F.pad(boxes, (0, 1), value=1))  # (Q, 5)
    return sums[:, :4] / sums[:, 4:]
