"""The second stage: a class-agnostic box, and an embedding that is compared with text.

R regions, C classes, D embedding width.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from mmdet.models.roi_heads import ConvFCBBoxHead, StandardRoIHead
from mmdet.registry import MODELS
from mmdet.structures import SampleList
from mmdet.structures.bbox import bbox2roi
from mmengine.structures import InstanceData
from torch import Tensor, nn

from ..open_world.quality import quality_weights, sample
from ..ov_dquo.scoring import cosine


@MODELS.register_module()
class FVLMBBoxHead(ConvFCBBoxHead):
    """``ConvFCBBoxHead`` whose classifier is replaced by a projection into CLIP's space.

    Args:
        embed_dims: D, that of CLIP.
        temperature: The initial value of the learned softmax temperature.
        **kwargs: ``ConvFCBBoxHead``'s.
    """

    def __init__(self, *, embed_dims: int, temperature: float = 0.1, **kwargs: Any) -> None:
        super().__init__(num_classes=1, reg_class_agnostic=True, **kwargs)
        self.fc_cls = nn.Linear(self.cls_last_dim, embed_dims)
        self.logit_scale = nn.Parameter(torch.tensor(-math.log(temperature)))

    def logits(self, embeddings: Tensor, text: Tensor) -> Tensor:
        """Compare unit vectors, (R, D) with (C, D)."""
        return self.logit_scale.exp() * cosine(embeddings, text)


@MODELS.register_module()
class FVLMRoIHead(StandardRoIHead):
    """Matches a proposal on an unknown box to the wildcard's text instead of the background's.

    Args:
        background_weight: Of the classification loss of background proposals.
        weight_power: That of a proposal on an unknown box is its foreground weight to this power.
            Such a proposal has no box loss.
        **kwargs: ``StandardRoIHead``'s.
    """

    def __init__(
        self, *, background_weight: float = 0.9, weight_power: float = 0.5, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.background_weight = background_weight
        self.weight_power = weight_power

    def loss(
        self,
        x: tuple[Tensor, ...],
        rpn_results_list: list[InstanceData],
        batch_data_samples: SampleList,
        *,
        text: Tensor,
    ) -> dict[str, Tensor]:
        """The rows of ``text`` are the classes, then the wildcard if any, then the background."""
        background, rows = len(text) - 1, []
        for proposals, image in zip(rpn_results_list, batch_data_samples, strict=True):
            targets, ignored = image.gt_instances, image.get('ignored_instances')
            drawn = sample(
                self.bbox_assigner, self.bbox_sampler, proposals.bboxes, targets, ignored
            )
            negatives, known = (0, len(drawn.neg_inds)), drawn.pos_gt_labels >= 0
            weights = quality_weights(drawn, targets, self.weight_power)
            labels = drawn.pos_gt_labels.masked_fill(~known, background - 1)
            rows.append(
                InstanceData(
                    priors=drawn.priors,
                    labels=F.pad(labels, negatives, value=background),
                    weights=F.pad(weights, negatives, value=self.background_weight),
                    known=F.pad(known, negatives),
                    bboxes=torch.cat([drawn.pos_gt_bboxes, drawn.neg_priors]),
                )
            )
        embeddings, deltas = self._embeddings_and_deltas(x, [row.priors for row in rows])
        head, rois = self.bbox_head, InstanceData.cat(rows)
        logits, count = head.logits(embeddings, text), max(len(rois), 1)
        priors, goals, boxes = rois.priors[rois.known], rois.bboxes[rois.known], deltas[rois.known]
        if head.reg_decoded_bbox:
            boxes = head.bbox_coder.decode(priors, boxes)
        else:
            goals = head.bbox_coder.encode(priors, goals)
        return dict(
            loss_cls=head.loss_cls(logits, rois.labels, rois.weights, avg_factor=count),
            # mmdet's losses of no boxes may be constants, which would stop DDP.
            loss_bbox=head.loss_bbox(boxes, goals, avg_factor=count) + 0 * deltas.sum(),
        )

    def refine(
        self, x: tuple[Tensor, ...], proposals: Tensor, size: tuple[int, int]
    ) -> tuple[Tensor, Tensor]:
        """Return the boxes, (R, 4), and embeddings, (R, D), of one image's proposals."""
        embeddings, deltas = self._embeddings_and_deltas(x, [proposals])
        return self.bbox_head.bbox_coder.decode(proposals, deltas, size), embeddings

    def _embeddings_and_deltas(
        self, x: tuple[Tensor, ...], proposals: list[Tensor]
    ) -> tuple[Tensor, Tensor]:
        # Under AMP, mmdet would round the boxes to the type of the maps.
        outputs = self._bbox_forward([level.float() for level in x], bbox2roi(proposals).float())
        return F.normalize(outputs['cls_score'].float(), dim=-1), outputs['bbox_pred'].float()
