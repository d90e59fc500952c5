"""GLIP with attention sinks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from mmdet.models.detectors import GLIP
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from torch import Tensor

from ...ops import use_fast_layers
from ..hub import downloaded_folder
from .fusion import attention_shares
from .glip_head import Shapes, read_out, run_tower
from .glip_text import Captions, encode_captions, sink_words
from .sink_detector import NameIds, SinkDetector
from .sinks import Sinks
from .text_encoder import UnloadedBert

# Vision tokens of all the prompts in a batch. A device takes 13 prompts at 800 x 1333.
CPU_BATCH_TOKENS, DEVICE_BATCH_TOKENS = 2**12, 300_000


@dataclass(frozen=True)
class _Pyramid:
    """All that is known of an image before any prompt."""

    features: Tensor  # (1, N, D)
    shapes: Shapes
    anchors: Tensor  # (N, 4)
    img_shape: tuple[int, int]
    scale_factor: tuple[float, float]


#: A prompt's image, and its (candidates, 7) rows under each discard rule: see ``_candidates``.
_Output = tuple[_Pyramid, dict[str, Tensor]]


@MODELS.register_module()
class SinkGLIP(SinkDetector, GLIP):
    """mmdet's ``GLIP`` for class lists, honouring ``SinkPromptTransform``.

    Arguments, state-dict keys and losses are the parent's, so a config needs only this ``type``.
    mmdet's ``BertModel`` is built as an :class:`UnloadedBert`.
    """

    #: A constant that older releases of transformers saved with BERT.
    ignored_checkpoint_keys = (r'language_model\..*\.embeddings\.position_ids$',)

    def __init__(
        self, backbone: dict, neck: dict, bbox_head: dict, language_model: dict, **kwargs: Any
    ) -> None:
        if language_model.get('use_sub_sentence_represent'):
            raise ValueError(
                "model.language_model.use_sub_sentence_represent is Grounding DINO's: GLIP's "
                'tokens attend to the whole prompt'
            )
        name = bbox_head.get('lang_model_name', 'bert-base-uncased')
        bbox_head = dict(bbox_head, lang_model_name=downloaded_folder(name, 'config.json') or name)
        language_model = {**language_model, 'type': UnloadedBert}
        super().__init__(backbone, neck, bbox_head, language_model, **kwargs)
        use_fast_layers(self)

    @property
    def max_prompt_tokens(self) -> int:
        return self.language_model.max_tokens + 1  # the last name or sink has no dot

    @property
    def num_fusion_layers(self) -> int:
        self._require_fusion('attention maps')
        return self.bbox_head.head.num_dyhead_blocks

    def _require_fusion(self, feature: str) -> None:
        if not self.bbox_head.head.early_fuse:
            raise ValueError(
                f'{feature} need fusion layers, and model.bbox_head.early_fuse is off, as in '
                'GLIP-T (A): use the config and weights of another GLIP'
            )

    def _embed_image(self, image: Tensor, sample: DetDataSample) -> _Pyramid:
        levels = self.extract_feat(image)
        shapes = [level.shape[2:] for level in levels]
        return _Pyramid(
            torch.cat([level.float().flatten(2).mT for level in levels], dim=1),
            shapes,
            torch.cat(self.bbox_head.prior_generator.grid_priors(shapes, device=image.device)),
            sample.img_shape[:2],
            sample.get('scale_factor', (1.0, 1.0)),
        )

    @torch.no_grad()
    def _score(
        self, embedded: _Pyramid, prompts: Sequence[NameIds], sinks: Sinks
    ) -> Iterator[_Output]:
        if sinks.num_sinks:
            self._require_fusion('attention sinks')
        head, features = self.bbox_head.head, embedded.features
        budget = CPU_BATCH_TOKENS if features.is_cpu else DEVICE_BATCH_TOKENS
        size = max(1, budget // features.size(1))
        words = sink_words(self.language_model, sinks)
        for start in range(0, len(prompts), size):
            captions = encode_captions(self.language_model, prompts[start : start + size], words)
            vision, text = run_tower(head, features, embedded.shapes, captions)
            # bf16 has 129 values between 0.5 and 1: too few for ranks, scores and coordinates.
            with torch.autocast(features.device.type, enabled=False):
                outputs = read_out(head, vision.float(), text.float(), embedded.shapes)
                found = self._candidates(embedded, captions, *outputs)
            for rows in zip(*found.values(), strict=True):
                yield embedded, dict(zip(found, rows, strict=True))

    def _candidates(
        self,
        image: _Pyramid,
        captions: Captions,
        logits: Tensor,
        centerness: Tensor,
        deltas: Tensor,
    ) -> dict[str, Tensor]:
        """Keep each scale's ``nms_pre`` most probable (anchor, label) pairs, for P prompts at once.

        Returns:
            For each discard rule, (P, candidates, 7) on the CPU: the box, the score, the label and
            its probability, which is the mean over its tokens, or -inf in an unused place.
        """
        tokens = captions.label_tokens()
        lengths = tokens.sum(2)[:, None]  # 0 where a prompt has fewer names than another
        joint = torch.where(lengths > 0, logits.sigmoid() @ tokens.mT / lengths, -torch.inf)
        pair = joint[..., : captions.num_classes]
        is_class = pair.amax(2, keepdim=True) == joint.amax(2, keepdim=True)  # it wins a tie
        rules = dict(joint=joint, pair=pair, argmax=torch.where(is_class, pair, -torch.inf))

        boxes = self.bbox_head.bbox_coder.decode(
            image.anchors.repeat(len(deltas), 1), deltas.flatten(0, 1), max_shape=image.img_shape
        ).view_as(deltas)
        found = {}
        for rule, table in rules.items():
            probability, anchor, label = _best_per_scale(
                table, image.shapes, self.test_cfg.get('nms_pre', -1)
            )
            score = (probability * centerness.gather(1, anchor).sigmoid()).sqrt()
            columns = torch.stack([score, label.float(), probability], dim=2)
            found[rule] = torch.cat([boxes.take_along_dim(anchor[..., None], 1), columns], 2).cpu()
        return found

    def select(self, output: _Output, num_classes: int, discard: str) -> InstanceData:
        """Finish on the CPU: few boxes are left, and their number would stall a device."""
        image, rules = output
        rows = rules[discard][rules[discard][:, 6] > self.test_cfg.get('score_thr', 0)]
        found = self.bbox_head._bbox_post_process(
            InstanceData(bboxes=rows[:, :4], scores=rows[:, 4].clone(), labels=rows[:, 5].long()),
            self.test_cfg,
            rescale=True,
            img_meta=dict(scale_factor=image.scale_factor),
        )
        found = found[found.labels < num_classes]
        # GLIP's far corner is the last pixel inside a box. mmdet adds 1 in the original's pixels.
        boxes = found.bboxes + torch.tensor([0, 0, 1, 1])
        pixel = torch.tensor(image.scale_factor) / torch.tensor(image.img_shape[::-1])
        found.bboxes = boxes * pixel.to(boxes).repeat(2)
        return found.to(image.features.device, non_blocking=True)

    def _attend(
        self, embedded: _Pyramid, name_ids: NameIds, sinks: Sinks, layer: int
    ) -> list[Tensor]:
        head = self.bbox_head.head
        words = sink_words(self.language_model, sinks)
        captions = encode_captions(self.language_model, [name_ids], words)
        vision, text = run_tower(head, embedded.features, embedded.shapes, captions, layer)
        return attention_shares(
            head.dyhead_tower[3 * layer].b_attn,
            vision,
            text,
            captions.mask.log(),
            captions.token_groups()[0],
            embedded.shapes,
        )


def _best_per_scale(table: Tensor, shapes: Shapes, cap: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return the value, anchor and label of each scale's ``cap`` best of (P, N, labels) values."""
    width = table.size(2)
    values, places, first = [], [], 0
    for level in table.flatten(1).split([h * w * width for h, w in shapes], dim=1):
        best = level.topk(min(cap, level.size(1)) if cap > 0 else level.size(1))
        values.append(best.values)
        places.append(best.indices + first)
        first += level.size(1)
    place = torch.cat(places, dim=1)
    return torch.cat(values, dim=1), place // width, place % width
