"""What OWL-ViT and OWLv2 share: one pass over the image, then a dot product for each name."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any

import torch
import torch.nn.functional as F
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from torch import Tensor
from tqdm import tqdm

from ...ops.nms import class_nms
from ...ops.tracing import is_tracing
from ...prompts import MAX_CLASSES, plain_name
from ..detections import Detections
from ..language import require_english
from ..transformers_detector import NETWORK_PREFIX, TransformersDetector
from . import teaching
from .image_network import ImageNetwork, TokenFeatures
from .voting import vote_boxes, voters


class OwlDetector(TransformersDetector):
    """Scores every token's box against every name.

    Each name is encoded, scored and suppressed on its own, since the rounding of a matrix product
    depends on its shape. Its scores are thus bit for bit the same in any class list, and
    ``per_class`` changes only the cap on boxes.

    A sample's ``taught`` maps plain names to their lessons from :func:`teaching.teach`.

    Args:
        template: The sentence that a name is put in, at ``{}``.
        groups: The members of general names. OWL scores a cat near 0 as an ``animal``, so such a
            name, or its plural, gets the best score of itself and its members.
        nms_iou: The overlap above which a box suppresses a weaker one of its name. None for no NMS.
        vote_iou: The overlap above which boxes vote on each other's edges. None for no voting.
        **kwargs: Those of :class:`TransformersDetector`.
    """

    def __init__(
        self,
        *,
        template: str = '{}',
        groups: Mapping[str, Sequence[str]] | None = None,
        nms_iou: float | None = None,
        vote_iou: float | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(template, str) or '{}' not in template:
            raise ValueError(f'model.template must be a sentence with a {{}}, not {template!r}')
        super().__init__(**kwargs)
        self.template = template
        self.groups = {plain_name(k): [*map(plain_name, v)] for k, v in (groups or {}).items()}
        self.nms_iou = nms_iou
        self.vote_iou = vote_iou
        self._queries: dict[str, Tensor] = {}

    @property
    def query_settings(self) -> dict:
        """What turns a name into its query, besides the weights."""
        return dict(template=self.template, groups=self.groups)

    @property
    def image_network(self) -> ImageNetwork:
        """The image side as a module of its own, which shares this detector's layers."""
        return ImageNetwork(self.network)

    @abstractmethod
    def token_features(self, image: Tensor, sample: DetDataSample) -> TokenFeatures:
        """Encode one (3, H, W) image from the data preprocessor. No name is needed."""

    def embed_names(self, names: Sequence[str]) -> list[Tensor]:
        """Return each name's (D,) unit query in fp32, or a group's (K, D). Each is encoded once.

        Raises:
            ValueError: If a name, in its template, is too long for the text encoder.
        """
        groups = [
            [name, *self.groups.get(name, self.groups.get(name.removesuffix('s'), ()))]
            for name in map(plain_name, names)
        ]
        queries = self._embed([name for group in groups for name in group])
        return [torch.stack([queries[x] for x in g]) if g[1:] else queries[g[0]] for g in groups]

    def _embed(self, names: Sequence[str]) -> dict[str, Tensor]:
        if len(self._queries) > MAX_CLASSES:  # bounds the memory of a long-lived process
            self._queries.clear()
        if new := {name: self._token_ids(name) for name in names if name not in self._queries}:
            for name in tqdm(new, 'embedding names', leave=False, disable=None, delay=2):
                self._queries[name] = self._encode(new[name])
        return self._queries

    def _token_ids(self, name: str) -> list[int]:
        def tokenize(words: str) -> list[int]:
            sentence = self.template.replace('{}', words)
            return self.processor.tokenizer(sentence, verbose=False)['input_ids']

        require_english([name])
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
        found = self.detect(
            self.token_features(image, sample),
            queries,
            [(sample.get('taught') or {}).get(name) for name in names],
            floor=sample.get('score_floor', -math.inf),
            per_class=bool(sample.get('per_class')),
        )
        return [found.to_instances()]

    def detect(
        self,
        features: TokenFeatures,
        queries: Sequence[Tensor],
        lessons: Sequence[teaching.Lesson | None] | None = None,
        *,
        floor: float | Tensor = -math.inf,
        per_class: bool = True,
    ) -> Detections:
        """Find each name's best ``max_per_img`` boxes among the tokens of one image.

        Args:
            features: From :meth:`token_features`.
            queries: From :meth:`embed_names`. A (C, 1, D) stack of untaught ones takes C labels.
            lessons: For each query, what it was taught, or None.
            floor: Boxes must score above it.
            per_class: If False, keep only the best ``max_per_img`` boxes of all names.

        Returns:
            ``bboxes`` as xyxy fractions of the image, ``scores``, and ``labels`` that index
            ``queries``: name by name if ``per_class``, and best first.
        """
        answers, label, num_tokens = [], 0, features.boxes.size(0)
        with torch.autocast(features.boxes.device.type, enabled=False):
            shared_voters = cache(partial(voters, features.boxes))
            for query, lesson in zip(queries, lessons or [None] * len(queries), strict=True):
                if lesson:
                    boxes, logits = teaching.apply_lesson(features, query, lesson)
                else:
                    boxes, logits = features.boxes, features.logits(query)
                scores, iou = logits.sigmoid(), teaching.NMS_IOU if lesson else self.nms_iou
                kept = class_nms(boxes, scores, floor=floor, iou=iou, limit=self.max_per_img)
                if self.vote_iou is not None and (is_tracing() or len(kept)):
                    boxes = vote_boxes(boxes, scores, shared_voters(self.vote_iou))
                boxes = boxes.expand(*scores.shape, 4).flatten(0, -2)[kept]
                labels = label + kept // num_tokens
                answers.append(Detections(boxes, scores.flatten()[kept], labels))
                label += scores.shape[:-1].numel()
        found = Detections.cat(answers)
        return found if per_class else found.best_first(self.max_per_img)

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
