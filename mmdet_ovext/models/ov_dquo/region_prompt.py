"""Learning a region prompt (CORA, Wu et al., arXiv 2303.13076) from base boxes."""

from typing import Any

import torch
import torch.nn.functional as F
from mmdet.models import BaseDetector
from mmdet.registry import MODELS
from mmdet.structures import SampleList
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy
from mmengine.structures import InstanceData
from torch import Tensor, nn

from ..clip.regions import ResNetRegions, project_positions
from ..samples import prompted_names, shared_names, store_answers
from .scoring import LOGIT_SCALE, cosine
from .targets import Targets, collate_targets


@MODELS.register_module()
class RegionPromptLearner(BaseDetector):
    """Adapts CLIP's attention pool to regions, by training its position table to name true boxes.

    The table is the whole state dict, under CORA's key, so a checkpoint is a ``region_prompt`` for
    ``CLIPResNet``. Regions are pooled from C5, where CORA runs the last stage on each box.

    Testing scores every class on every true box, so its AP measures naming alone.

    Args:
        backbone: A ``CLIPResNet``.
        **kwargs: ``BaseDetector``'s.
    """

    def __init__(self, *, backbone: dict, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.backbone = MODELS.build(backbone)
        table = nn.Parameter(self.backbone.net.attnpool.positional_embedding.clone())
        self.attnpool = nn.ParameterDict(dict(positional_embedding=table))

    def extract_feat(self, batch_inputs: Tensor, batch_data_samples: SampleList) -> ResNetRegions:
        """Return the means to embed regions with the table as it is now."""
        _, regions = self.backbone(batch_inputs, [s.img_shape for s in batch_data_samples])
        regions.positions = project_positions(regions.pool, self.attnpool['positional_embedding'])
        return regions

    def _forward(
        self, batch_inputs: Tensor, batch_data_samples: SampleList
    ) -> tuple[Tensor, Targets]:
        """Return the class logits of the true boxes, (B, G, C), and those boxes."""
        text = self.backbone.text(shared_names(batch_data_samples))
        targets = collate_targets(batch_data_samples, len(text))
        regions = self.extract_feat(batch_inputs, batch_data_samples)
        embeddings = regions.from_c5(bbox_cxcywh_to_xyxy(targets.boxes))
        return LOGIT_SCALE * cosine(embeddings, text), targets

    def loss(self, batch_inputs: Tensor, batch_data_samples: SampleList) -> dict[str, Tensor]:
        logits, targets = self._forward(batch_inputs, batch_data_samples)
        known = targets.valid & ~targets.unknown
        total = F.cross_entropy(logits[known], targets.labels[known], reduction='sum')
        return dict(loss_cls=total / known.sum().clamp(min=1))

    def predict(
        self, batch_inputs: Tensor, batch_data_samples: SampleList, rescale: bool = True
    ) -> SampleList:
        """Name the ``gt_instances``, which the pipeline must have resized along with the image."""
        for image, sample in zip(batch_inputs, batch_data_samples, strict=True):
            height, width = sample.img_shape
            logits, targets = self._forward(image[None, :, :height, :width], [sample])
            scores = logits[targets.valid].softmax(dim=-1)  # (G, C)
            slots, labels = torch.ones_like(scores).nonzero(as_tuple=True)
            boxes = bbox_cxcywh_to_xyxy(targets.boxes[targets.valid])
            found = InstanceData(bboxes=boxes[slots], scores=scores.flatten(), labels=labels)
            store_answers(sample, [found], prompted_names(sample), rescale=rescale)
        return batch_data_samples
