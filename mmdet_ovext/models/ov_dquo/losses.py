"""The release's losses in mmdet's form, and the calls that give any mmdet loss per query."""

import torch
import torch.nn.functional as F
from mmdet.models.losses import FocalLoss, GIoULoss, QualityFocalLoss, VarifocalLoss
from mmdet.models.losses.utils import weight_reduce_loss
from mmdet.registry import MODELS
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy
from torch import Tensor, nn
from torchvision.ops import sigmoid_focal_loss

from .targets import Targets, corner_overlaps


@MODELS.register_module()
class DetachedVarifocalLoss(VarifocalLoss):
    """mmdet's ``VarifocalLoss``, except that the weight of a negative has no gradient."""

    def forward(
        self,
        pred: Tensor,
        target: Tensor,
        weight: Tensor | None = None,
        avg_factor: float | None = None,
        reduction_override: str | None = None,
    ) -> Tensor:
        negative = self.alpha * pred.detach().sigmoid() ** self.gamma
        focal = torch.where(target > 0, target if self.iou_weighted else 1.0, negative)
        focal = focal if weight is None else focal * weight
        loss = F.binary_cross_entropy_with_logits(pred, target, focal, reduction='none')
        return _reduce(self, loss, None, avg_factor, reduction_override)


@MODELS.register_module()
class BinaryFocalLoss(FocalLoss):
    """mmdet's ``FocalLoss`` on targets of the logits' shape, 1 for a positive and 0 otherwise."""

    def forward(
        self,
        pred: Tensor,
        target: Tensor,
        weight: Tensor | None = None,
        avg_factor: float | None = None,
        reduction_override: str | None = None,
    ) -> Tensor:
        loss = sigmoid_focal_loss(pred, target, self.alpha, self.gamma)
        return _reduce(self, loss, weight, avg_factor, reduction_override)


@MODELS.register_module()
class NormalizedGIoULoss(GIoULoss):
    """The release's GIoU loss: on fractions of the image, with ``eps`` added to each divisor."""

    def forward(
        self,
        pred: Tensor,
        target: Tensor,
        weight: Tensor | None = None,
        avg_factor: float | None = None,
        reduction_override: str | None = None,
    ) -> Tensor:
        loss = 1 - corner_overlaps(pred, target, mode='giou', eps=self.eps)
        return _reduce(self, loss, weight, avg_factor, reduction_override)


def _reduce(
    module: nn.Module,
    loss: Tensor,
    weight: Tensor | None,
    avg_factor: float | None,
    reduction: str | None,
) -> Tensor:
    reduced = weight_reduce_loss(loss, weight, reduction or module.reduction, avg_factor)
    return module.loss_weight * reduced


def logit_losses(
    loss: nn.Module, logits: Tensor, positive: Tensor, quality: Tensor, weights: Tensor
) -> Tensor:
    """Apply a sigmoid classification loss to each logit. All tensors have one shape.

    Args:
        loss: One of mmdet's kind, which differ in the form of their target.
        logits: One per query.
        positive: Whether the query has a target.
        quality: What the varifocal and quality focal losses learn instead; 0 for a negative.
        weights: Of each query's loss.
    """
    if isinstance(loss, VarifocalLoss):  # it would take a positive of quality 0 for a negative
        weights = weights.masked_fill(positive & (quality == 0), 0)
        return loss(logits, quality, weights, reduction_override='none')
    if isinstance(loss, BinaryFocalLoss):
        return loss(logits, positive.float(), weights, reduction_override='none')
    labels = (~positive).long().flatten()  # of one class: 0 is the object, 1 the background
    target = (labels, quality.flatten()) if isinstance(loss, QualityFocalLoss) else labels
    return loss(logits.reshape(-1, 1), target, reduction_override='none').view_as(logits) * weights


def box_losses(
    loss_bbox: nn.Module, loss_iou: nn.Module, boxes: Tensor, matched: Targets
) -> tuple[Tensor, Tensor]:
    """Return both losses of each box, (L, B, Q). Unknown boxes are too rough to regress to.

    As in mmdet's DETR, ``loss_bbox`` gets cxcywh fractions and ``loss_iou`` gets xyxy pixels.
    """
    known = matched.valid & ~matched.unknown
    # The others become a fixed pair of unequal boxes: a NaN would survive a weight of 0.
    pair = boxes.where(known[..., None], 0.5), matched.boxes.where(known[..., None], 0.4)
    corners = [bbox_cxcywh_to_xyxy(x) for x in pair]
    if not isinstance(loss_iou, NormalizedGIoULoss):
        corners = [matched.to_pixels(x) for x in corners]

    def per_box(loss: nn.Module, found: Tensor, wanted: Tensor) -> Tensor:
        values = loss(found.flatten(0, -2), wanted.flatten(0, -2), reduction_override='none')
        return values.view(*known.shape, -1).sum(dim=-1) * known

    return per_box(loss_bbox, *pair), per_box(loss_iou, *corners)
