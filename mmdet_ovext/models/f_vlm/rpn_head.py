"""An RPN that learns objectness from unknown boxes too."""

from typing import Any

import torch
from mmdet.models.dense_heads import RPNHead
from mmdet.registry import MODELS
from mmengine.structures import InstanceData
from torch import Tensor

from ..open_world.quality import quality_weights


@MODELS.register_module()
class WildcardRPNHead(RPNHead):
    """Anchors on an unknown box are positives with its foreground weight, and have no box loss.

    Args:
        weight_power: The exponent of that weight; gamma in OV-DQUO's Table 5b.
        **kwargs: ``RPNHead``'s.
    """

    def __init__(self, *, weight_power: float = 0.5, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.weight_power = weight_power

    def _get_targets_single(
        self, anchors: Tensor, valid: Tensor, targets: InstanceData, *args: Any, **kwargs: Any
    ) -> tuple:
        objects = InstanceData(bboxes=targets.bboxes, labels=torch.zeros_like(targets.labels))
        result = super()._get_targets_single(anchors, valid, objects, *args, **kwargs)
        labels, label_weights, _, bbox_weights, *_, drawn = result
        # The sampler's indices skip anchors outside the image, but keep the order of the rest.
        positive, order = labels == 0, drawn.pos_inds.argsort()
        label_weights[positive] *= quality_weights(drawn, targets, self.weight_power)[order]
        bbox_weights[positive] *= targets.labels[drawn.pos_assigned_gt_inds[order], None] >= 0
        return result
