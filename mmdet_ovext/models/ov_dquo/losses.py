"""The losses of each query, before they are summed and normalised."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .targets import Targets, overlaps


def match_loss(logits: Tensor, boxes: Tensor, matched: Targets, weight_power: float) -> Tensor:
    """Equations 9 and 10, with the release's varifocal loss where the paper has a focal one.

    A matched query learns its IoU, weighted by that IoU and by its target's foreground
    probability. Unlike in mmdet's ``VarifocalLoss``, the weight of the others has no gradient.
    """
    iou = overlaps(boxes.detach(), matched.boxes, aligned=True) * matched.valid
    weight = torch.where(
        matched.valid, iou * matched.weights**weight_power, 0.75 * logits.detach().sigmoid() ** 2
    )
    return F.binary_cross_entropy_with_logits(logits, iou, weight, reduction='none')


def box_losses(boxes: Tensor, matched: Targets) -> tuple[Tensor, Tensor]:
    """Return the L1 and GIoU losses. Unknown boxes are too rough to regress to, and give none."""
    known = matched.valid & ~matched.unknown
    l1 = (boxes - matched.boxes).abs().sum(dim=-1)
    giou = 1 - overlaps(boxes, matched.boxes, mode='giou', aligned=True)
    return l1 * known, giou * known
