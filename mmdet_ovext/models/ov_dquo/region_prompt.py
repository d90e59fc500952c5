"""Learning a region prompt (CORA, Wu et al., arXiv 2303.13076) from base boxes."""

from typing import Any

import torch
import torch.nn.functional as F
from mmdet.models import BaseDetector
from mmdet.registry import MODELS
from mmdet.structures import SampleList
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy
from mmengine.structures import InstanceData
from torch import Tensor

from ...checkpoints import StrictLoading
from ..clip.regions import Regions
from ..samples import prompted_names, shared_names, store_answers
from .scoring import LOGIT_SCALE, cosine
from .targets import Targets, collate_targets


def naming_logits(regions: Regions, text: Tensor, targets: Targets) -> Tensor:
    """Compare each target's box with each row of ``text``, (C, D), giving (B, G, C)."""
    return LOGIT_SCALE * cosine(regions.coarse(bbox_cxcywh_to_xyxy(targets.boxes)), text)


def naming_loss(regions: Regions, text: Tensor, targets: Targets) -> Tensor:
    """The mean cross-entropy with which the known boxes are named among ``text``, (C, D)."""
    logits = naming_logits(regions, text, targets)
    known = targets.valid & ~targets.unknown
    total = F.cross_entropy(logits[known], targets.labels[known], reduction='sum')
    return total / known.sum().clamp(min=1)


@MODELS.register_module()
class RegionPromptLearner(StrictLoading, BaseDetector):
    """Learns a region prompt with no detector around it.

    Its checkpoint is a ``region_prompt`` for ``CLIPResNet``. Regions are pooled from C5, where
    CORA runs the last stage on each box. Testing scores every class on every true box, so its AP
    measures naming alone.

    Args:
        backbone: A ``CLIPResNet``.
        **kwargs: ``BaseDetector``'s.
    """

    takes_unknown_boxes = True  # and leaves them out

    def __init__(self, *, backbone: dict, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.backbone = MODELS.build(dict(backbone, learn_prompt=True))

    def extract_feat(self, batch_inputs: Tensor, batch_data_samples: SampleList) -> Regions:
        return self.backbone(batch_inputs, [s.img_shape for s in batch_data_samples])[1]

    def _forward(
        self, batch_inputs: Tensor, batch_data_samples: SampleList
    ) -> tuple[Regions, Tensor, Targets]:
        text = self.backbone.text(shared_names(batch_data_samples))
        targets = collate_targets(batch_data_samples, len(text))
        return self.extract_feat(batch_inputs, batch_data_samples), text, targets

    def loss(self, batch_inputs: Tensor, batch_data_samples: SampleList) -> dict[str, Tensor]:
        return dict(loss_prompt=naming_loss(*self._forward(batch_inputs, batch_data_samples)))

    def predict(
        self, batch_inputs: Tensor, batch_data_samples: SampleList, rescale: bool = True
    ) -> SampleList:
        """Name the ``gt_instances``, which the pipeline must have resized along with the image."""
        for image, sample in zip(batch_inputs, batch_data_samples, strict=True):
            height, width = sample.img_shape
            regions, text, targets = self._forward(image[None, :, :height, :width], [sample])
            boxes = bbox_cxcywh_to_xyxy(targets.boxes[targets.valid])
            scores = naming_logits(regions, text, targets)[targets.valid].softmax(dim=-1)  # (G, C)
            slots, labels = torch.ones_like(scores).nonzero(as_tuple=True)
            found = InstanceData(bboxes=boxes[slots], scores=scores.flatten(), labels=labels)
            store_answers(sample, [found], prompted_names(sample), rescale=rescale)
        return batch_data_samples
