"""Box voting among the tokens of one image."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import box_iou


def voters(boxes: Tensor, iou: float) -> Tensor:
    """Return (Q, Q): 1 where two boxes overlap by more than ``iou`` or are the same, else 0."""
    tokens = torch.arange(boxes.size(0), device=boxes.device)
    return ((box_iou(boxes, boxes) > iou) | (tokens[:, None] == tokens)).to(boxes)


def vote_boxes(boxes: Tensor, scores: Tensor, voters: Tensor) -> Tensor:
    """Replace each box by the score-weighted mean of its voters (Gidaris and Komodakis, 2015).

    All tokens vote, so a box does not depend on the score floor. (Q,) scores give (Q, 4) boxes,
    and those of C names, (C, Q), give (C, Q, 4).
    """
    weights = scores.clamp(min=1e-12)[..., None]
    sums = voters @ (weights * F.pad(boxes, (0, 1), value=1))
    return sums[..., :4] / sums[..., 4:]
