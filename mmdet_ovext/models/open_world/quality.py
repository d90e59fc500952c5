"""What OLN learns in place of a class score: how well a box is placed."""

from typing import Any

import torch
from mmdet.models.losses import L1Loss
from mmdet.models.task_modules import BaseAssigner, BaseSampler, SamplingResult
from mmdet.registry import MODELS
from mmengine.structures import InstanceData
from torch import Tensor


def centerness(priors: Tensor, boxes: Tensor) -> Tensor:
    """Return 1 where a prior is centred on its box, falling to 0 at the edge and beyond."""
    centres = (priors[:, :2] + priors[:, 2:]) / 2  # (N, 2)
    before, after = centres - boxes[:, :2], boxes[:, 2:] - centres
    ratios = torch.minimum(before, after).clamp(min=0) / torch.maximum(before, after).clamp(1e-6)
    return ratios.prod(dim=1).sqrt()


def sample(
    assigner: BaseAssigner,
    sampler: BaseSampler,
    priors: Tensor,
    targets: InstanceData,
    ignored: InstanceData | None,
) -> SamplingResult:
    """Assign one image's priors to its boxes, and draw the ones to train on."""
    candidates = InstanceData(priors=priors)
    return sampler.sample(assigner.assign(candidates, targets, ignored), candidates, targets)


def quality_weights(samples: SamplingResult, targets: InstanceData, power: float) -> Tensor:
    """Return the loss weight of each positive: its box's foreground weight to ``power``."""
    if 'weights' not in targets:  # mmdet's own packing, which knows no unknown boxes
        if (targets.labels < 0).any():
            raise ValueError('unknown boxes need PackOVInputs at the end of the training pipeline')
        return samples.pos_priors.new_ones(len(samples.pos_inds))
    return targets.weights[samples.pos_assigned_gt_inds] ** power


@MODELS.register_module()
class SigmoidL1Loss(L1Loss):
    """L1 between the sigmoid of a logit and its target.

    Args:
        use_sigmoid: For mmdet's heads, which read it from the config of their ``loss_cls``.
        **kwargs: ``L1Loss``'s.
    """

    def __init__(self, use_sigmoid: bool = True, **kwargs: Any) -> None:
        if not use_sigmoid:
            raise ValueError('SigmoidL1Loss needs use_sigmoid=True')
        super().__init__(**kwargs)

    def forward(self, pred: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return super().forward(pred.sigmoid(), *args, **kwargs)
