"""OLN's first stage: each cell gives its distances to a box's edges, and its centerness."""

from typing import Any

import torch
from mmdet.models.dense_heads import RPNHead
from mmdet.registry import MODELS, TASK_UTILS
from mmengine.structures import InstanceData
from torch import Tensor, nn

from .quality import centerness, quality_weights, sample


@MODELS.register_module()
class OLNRPNHead(RPNHead):
    """An RPN whose score is centerness; ``loss_cls`` trains it.

    ``train_cfg`` has ``assigner`` and ``sampler`` for the boxes, which only known objects train,
    and ``centerness_assigner`` and ``centerness_sampler`` for the score. Unknown boxes train the
    score with their weight to the power ``unknown_power``.

    Args:
        feature_length: Each cell's features are scaled to this length. OLN has 1; more lets the
            last layers learn in fewer steps.
        **kwargs: ``RPNHead``'s.
    """

    def __init__(self, *, feature_length: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.feature_length = feature_length
        if self.train_cfg:
            self.centerness_assigner = TASK_UTILS.build(self.train_cfg['centerness_assigner'])
            self.centerness_sampler = TASK_UTILS.build(self.train_cfg['centerness_sampler'])

    def forward_single(self, x: Tensor) -> tuple[Tensor, Tensor]:
        x = self.feature_length * nn.functional.normalize(self.rpn_conv(x).relu(), dim=1)
        # Boxes start as their anchors: an IoU loss gives a box without area no gradient.
        return self.rpn_cls(x).float(), self.rpn_reg(x).float() + 0.5

    def loss_by_feat(
        self,
        cls_scores: list[Tensor],
        bbox_preds: list[Tensor],
        batch_gt_instances: list[InstanceData],
        batch_img_metas: list[dict],
        batch_gt_instances_ignore: list[InstanceData] | None = None,
    ) -> dict[str, Tensor]:
        sizes = [level.shape[2:] for level in cls_scores]
        anchors, valid = self.get_anchors(sizes, batch_img_metas, cls_scores[0].device)
        logits, distances = _per_anchor(cls_scores, 1)[..., 0], _per_anchor(bbox_preds, 4)
        # Without a known box, mmdet's IoU is no function of the weights, which would stop DDP.
        loss_centerness, loss_bbox, count = [], [0 * distances.sum()], 0
        for i, targets in enumerate(batch_gt_instances):
            ignored = batch_gt_instances_ignore[i] if batch_gt_instances_ignore else None
            inside = torch.cat(valid[i])
            priors = torch.cat(anchors[i])[inside]
            known = targets[targets.labels >= 0]
            drawn = sample(self.assigner, self.sampler, priors, known, ignored)
            boxes = self.bbox_coder.decode(drawn.pos_priors, distances[i, inside][drawn.pos_inds])
            loss_bbox.append(self.loss_bbox(boxes, drawn.pos_gt_bboxes, avg_factor=1))
            loss_centerness.append(self._score_loss(logits[i, inside], priors, targets, ignored))
            count += drawn.avg_factor
        return dict(
            loss_rpn_centerness=torch.stack(loss_centerness).sum() / count,
            loss_rpn_bbox=torch.stack(loss_bbox).sum() / count,
        )

    def _score_loss(
        self, logits: Tensor, priors: Tensor, targets: InstanceData, ignored: InstanceData | None
    ) -> Tensor:
        """Return the centerness loss of one image, summed over the anchors drawn."""
        drawn = sample(self.centerness_assigner, self.centerness_sampler, priors, targets, ignored)
        zeros = priors.new_zeros(len(drawn.neg_inds))
        weights = quality_weights(drawn, targets, self.train_cfg['unknown_power'])
        return self.loss_cls(
            logits[torch.cat([drawn.pos_inds, drawn.neg_inds])],
            torch.cat([centerness(drawn.pos_priors, drawn.pos_gt_bboxes), zeros]),
            torch.cat([weights, zeros + 1]),
            avg_factor=1,
        )


def _per_anchor(levels: list[Tensor], width: int) -> Tensor:
    """Lay out the maps of all levels as (B, anchors, width)."""
    return torch.cat([x.permute(0, 2, 3, 1).reshape(len(x), -1, width) for x in levels], dim=1)
