"""OWLv2 (Minderer et al., NeurIPS 2023), in which image and text meet only in a dot product."""

from collections.abc import Sequence

import torch
from mmdet.registry import MODELS
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy
from mmengine.structures import InstanceData
from torch import Tensor
from torch.nn.functional import normalize

from .detector import TransformersDetector

_NAMES_AT_ONCE = 256  # bounds the memory that a long list takes


@MODELS.register_module()
class OWLv2(TransformersDetector):
    """Scores every box against every name, after one pass over the image, with no NMS.

    A name's scores do not depend on the other names, so ``per_class`` changes only the cap on
    boxes. transformers' post-processor would keep just the best name of each box.
    """

    family = 'Owlv2'

    def _answer(
        self, pixels: Tensor, size: tuple[int, int], names: Sequence[str], *, per_class: bool
    ) -> list[InstanceData]:
        grid = self.network.image_embedder(pixel_values=pixels)[0].float()
        with torch.autocast(pixels.device.type, enabled=False):
            boxes = bbox_cxcywh_to_xyxy(self.network.box_predictor(grid.flatten(1, 2), grid)[0])
            # The photo is the top left of a padded square. Boxes in the padding show nothing.
            boxes = boxes * max(size) / boxes.new_tensor(size[::-1] * 2)
            shown = (boxes[:, :2] < 1).all(1)
            boxes, features = boxes[shown], grid.flatten(1, 2)[:, shown]
            answers = []
            for start in range(0, len(names), _NAMES_AT_ONCE):
                scores = self._score(features, names[start : start + _NAMES_AT_ONCE])  # (Q, C)
                best, query = scores.topk(min(self.max_per_img, len(scores)), dim=0)
                labels = start + torch.arange(scores.size(1), device=query.device).expand_as(query)
                answers.append(
                    InstanceData(
                        bboxes=boxes[query.flatten()],
                        scores=best.flatten(),
                        labels=labels.flatten(),
                    )
                )
        if per_class:
            return answers
        found = InstanceData.cat(answers)
        return [found[found.scores.topk(min(self.max_per_img, len(found))).indices]]

    def _score(self, features: Tensor, names: Sequence[str]) -> Tensor:
        clip = self.network.owlv2
        tokens = self._tokenize(names, clip.config.text_config.max_position_embeddings)
        pooled = clip.text_model(tokens['input_ids'], tokens['attention_mask']).pooler_output
        queries = normalize(clip.text_projection(pooled), dim=-1)
        return self.network.class_predictor(features, queries[None])[0][0].sigmoid()
