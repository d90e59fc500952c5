"""What OWL-ViT and OWLv2 share: one pass over the image, then a dot product for each name."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from torch import Tensor
from torchvision.ops import nms
from tqdm import tqdm

from ...prompts import MAX_CLASSES, plain_name
from ..transformers_detector import NETWORK_PREFIX, TransformersDetector
from .image_network import ImageNetwork, TokenFeatures


class OwlDetector(TransformersDetector):
    """Scores every token's box against every name.

    Each name is encoded, scored and suppressed on its own, since the rounding of a matrix product
    depends on its shape. Its scores are thus bit for bit the same in any class list, and
    ``per_class`` changes only the cap on boxes.

    Args:
        template: The sentence that a name is put in, at ``{}``.
        nms_iou: The overlap above which a box suppresses a weaker one of its name. None for no NMS.
        **kwargs: Those of :class:`TransformersDetector`.
    """

    def __init__(
        self, *, template: str = '{}', nms_iou: float | None = None, **kwargs: Any
    ) -> None:
        if not isinstance(template, str) or '{}' not in template:
            raise ValueError(f'model.template must be a sentence with a {{}}, not {template!r}')
        super().__init__(**kwargs)
        self.template = template
        self.nms_iou = nms_iou
        self._queries: dict[str, Tensor] = {}

    @property
    def image_network(self) -> ImageNetwork:
        """The image side as a module of its own, which shares this detector's layers."""
        return ImageNetwork(self.network)

    @abstractmethod
    def token_features(self, image: Tensor, sample: DetDataSample) -> TokenFeatures:
        """Encode one (3, H, W) image from the data preprocessor. No name is needed."""

    def embed_names(self, names: Sequence[str]) -> list[Tensor]:
        """Return each name's (D,) unit query, in fp32. A name is encoded only once.

        Raises:
            ValueError: If a name, in its template, is too long for the text encoder.
        """
        names = [plain_name(name) for name in names]
        if len(self._queries) > MAX_CLASSES:  # bounds the memory of a long-lived process
            self._queries.clear()
        if new := {name: self._token_ids(name) for name in names if name not in self._queries}:
            for name in tqdm(new, 'embedding names', leave=False, disable=None, delay=2):
                self._queries[name] = self._encode(new[name])
        return [self._queries[name] for name in names]

    def _token_ids(self, name: str) -> list[int]:
        def tokenize(words: str) -> list[int]:
            sentence = self.template.replace('{}', words)
            return self.processor.tokenizer(sentence, verbose=False)['input_ids']

        ids, limit = tokenize(name), self.network.config.text_config.max_position_embeddings
        if len(ids) > limit:
            frame = len(tokenize(''))  # the template, and the start and end tokens
            raise ValueError(
                f'{name!r} takes {len(ids) - frame} tokens, and {type(self).__name__} reads names '
                f'of at most {limit - frame}: shorten the class name'
            )
        return ids

    @torch.no_grad()
    def _encode(self, ids: list[int]) -> Tensor:
        clip, device = getattr(self.network, self.network.config.model_type), self.network.device
        with torch.autocast(device.type, enabled=False):
            pooled = clip.text_model(torch.tensor([ids], device=device)).pooler_output
            return F.normalize(clip.text_projection(pooled)[0], dim=0)

    def _answer(
        self, image: Tensor, sample: DetDataSample, names: Sequence[str]
    ) -> list[InstanceData]:
        queries = self.embed_names(names)  # first, so that a bad name fails quickly
        features = self.token_features(image, sample)
        floor = sample.get('score_floor', -math.inf)
        boxes, scores, labels = [], [], []
        with torch.autocast(image.device.type, enabled=False):
            for label, query in enumerate(queries):
                own_boxes, own_scores = features.boxes, features.logits(query).sigmoid()
                kept = self._select(own_boxes, own_scores, floor)
                boxes.append(own_boxes[kept])
                scores.append(own_scores[kept])
                labels.append(torch.full_like(kept, label))
        found = InstanceData(
            bboxes=torch.cat(boxes), scores=torch.cat(scores), labels=torch.cat(labels)
        )
        if not sample.get('per_class'):
            found = found[found.scores.argsort(descending=True, stable=True)[: self.max_per_img]]
        return [found]

    def _select(self, boxes: Tensor, scores: Tensor, floor: float) -> Tensor:
        """Return the indices of one name's boxes, best first."""
        # NMS is greedy by score, so dropping low scores first never changes a box that stays.
        [kept] = torch.where(~(scores <= floor))  # keeps a NaN, for the caller to report
        kept = kept[scores[kept].argsort(descending=True, stable=True)]
        if self.nms_iou is not None and len(kept) > 1:
            kept = kept[nms(boxes[kept], scores[kept], self.nms_iou)]
        return kept[: self.max_per_img]

    def rename_checkpoint(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        """Take a repository's keys, without the constant ``position_ids`` of older files."""
        return {
            NETWORK_PREFIX + key.removeprefix(NETWORK_PREFIX): value
            for key, value in state.items()
            if not key.endswith('.position_ids')
        }

    def _load_from_state_dict(self, *args: Any) -> None:
        self._queries.clear()
        super()._load_from_state_dict(*args)

    def _apply(self, fn: Callable, recurse: bool = True) -> 'OwlDetector':
        self._queries.clear()
        return super()._apply(fn, recurse)
