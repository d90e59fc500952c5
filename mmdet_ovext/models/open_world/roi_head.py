"""OLN's second stage: refines each proposal, and predicts its IoU with the object it is on."""

from typing import Any

import torch
from mmdet.models.roi_heads import Shared2FCBBoxHead, StandardRoIHead
from mmdet.registry import MODELS
from mmdet.structures import SampleList
from mmdet.structures.bbox import bbox2roi, bbox_overlaps, scale_boxes
from mmengine.config import ConfigDict
from mmengine.structures import InstanceData
from torch import Tensor, nn
from torchvision.ops import nms

from .quality import quality_weights, sample


@MODELS.register_module()
class OLNBBoxHead(Shared2FCBBoxHead):
    """Gives one box and one logit, that of the proposal's IoU; ``loss_cls`` trains it."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(num_classes=1, reg_class_agnostic=True, **kwargs)
        self.fc_cls = nn.Linear(self.cls_last_dim, 1)


@MODELS.register_module()
class OLNRoIHead(StandardRoIHead):
    """Trains on proposals that overlap a box, so that nothing is ever taught to be background.

    Unknown boxes train the IoU with their weight to the power ``train_cfg.unknown_power``, and
    never the regression. ``test_cfg`` has ``nms_iou_thr``, ``max_per_img`` and ``passes``: OLN has
    one pass, and each further one scores and refines the boxes of the last.
    """

    def loss(
        self, x: tuple[Tensor], rpn_results_list: list[InstanceData], batch_data_samples: SampleList
    ) -> dict[str, Tensor]:
        draws, weights = [], []
        for proposals, image in zip(rpn_results_list, batch_data_samples, strict=True):
            targets, ignored = image.gt_instances, image.get('ignored_instances')
            drawn = sample(
                self.bbox_assigner, self.bbox_sampler, proposals.bboxes, targets, ignored
            )
            draws.append(drawn)
            weights.append(quality_weights(drawn, targets, self.train_cfg.unknown_power))
        rois = bbox2roi([drawn.pos_priors for drawn in draws])
        priors, boxes = rois[:, 1:], torch.cat([drawn.pos_gt_bboxes for drawn in draws])
        known = torch.cat([drawn.pos_gt_labels for drawn in draws]) >= 0
        count = sum(drawn.avg_factor for drawn in draws)

        head = self.bbox_head
        logits, deltas = self._logits_and_deltas(x, rois)
        ious = bbox_overlaps(priors, boxes, is_aligned=True)
        goals = head.bbox_coder.encode(priors[known], boxes[known])
        return dict(
            loss_iou=head.loss_cls(logits, ious, torch.cat(weights), avg_factor=count),
            loss_bbox=head.loss_bbox(deltas[known], goals, avg_factor=count),
        )

    def predict_bbox(
        self,
        x: tuple[Tensor],
        batch_img_metas: list[dict],
        rpn_results_list: list[InstanceData],
        rcnn_test_cfg: ConfigDict,
        rescale: bool = False,
    ) -> list[InstanceData]:
        results = []
        for i, (proposals, meta) in enumerate(zip(rpn_results_list, batch_img_metas, strict=True)):
            maps, boxes = tuple(level[i : i + 1] for level in x), proposals.bboxes
            for _ in range(rcnn_test_cfg.passes):
                logits, deltas = self._logits_and_deltas(maps, bbox2roi([boxes]))
                boxes = self.bbox_head.bbox_coder.decode(boxes, deltas, meta['img_shape'])
            scores = (proposals.scores * logits.sigmoid()).sqrt()
            kept = nms(boxes, scores, rcnn_test_cfg.nms_iou_thr)[: rcnn_test_cfg.max_per_img]
            if rescale:
                boxes = scale_boxes(boxes, [1 / factor for factor in meta['scale_factor']])
            results.append(
                InstanceData(bboxes=boxes[kept], scores=scores[kept], labels=torch.zeros_like(kept))
            )
        return results

    def _logits_and_deltas(self, x: tuple[Tensor, ...], rois: Tensor) -> tuple[Tensor, Tensor]:
        # Under AMP, mmdet would round the boxes to the type of the maps.
        outputs = self._bbox_forward([level.float() for level in x], rois)
        return outputs['cls_score'][:, 0].float(), outputs['bbox_pred'].float()  # (R,), (R, 4)
