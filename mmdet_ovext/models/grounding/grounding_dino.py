"""Grounding DINO with attention sinks."""

from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from mmdet.models.detectors import GroundingDINO
from mmdet.models.layers import MLP, inverse_sigmoid
from mmdet.models.layers.transformer.utils import get_text_sine_pos_embed
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy
from mmengine.structures import InstanceData
from torch import Tensor, nn

from ...checkpoints.grounding_dino import IGNORED_KEYS, from_transformers
from ...checkpoints.repository import split_settings
from ...ops import use_fast_layers
from ...ops.blocks import by_rows
from ...ops.deformable import Sizes, map_sizes
from .block_prompt import BlockPrompt, collate_prompts, encode_prompts
from .discard import select_detections
from .fusion import attention_shares, fuse
from .repository_settings import check_repository_settings
from .sink_detector import NameIds, SinkDetector
from .sinks import Sinks
from .text_encoder import BlockBert

# Vision tokens of all the prompts in a batch. On a CPU, only small images gain from one.
CPU_BATCH_TOKENS, DEVICE_BATCH_TOKENS = 2**14, 2**19


class _Image(NamedTuple):
    """All that an image's prompts share."""

    encoder_inputs: dict
    decoder_inputs: dict
    anchors: Tensor  # (N, 4): the logits of each token's cxcywh box
    usable: Tensor  # (1, N, 1): 0 on padding and at the very edge, otherwise 1


@MODELS.register_module()
class SinkGroundingDINO(SinkDetector, GroundingDINO):
    """mmdet's ``GroundingDINO`` for class lists, honouring ``SinkPromptTransform``.

    Arguments, state-dict keys and losses are the parent's, so a config needs only this ``type``.
    mmdet's ``BertModel`` is built as a :class:`BlockBert`.
    """

    # The parent builds these, and mmdet has no type information.
    encoder: Any
    decoder: Any
    pre_transformer: Any
    forward_decoder: Any
    text_feat_map: nn.Linear
    query_embedding: nn.Embedding
    memory_trans_fc: nn.Linear
    memory_trans_norm: nn.LayerNorm
    level_embed: nn.Parameter
    embed_dims: int
    num_queries: int

    ignored_checkpoint_keys = IGNORED_KEYS

    def __init__(self, language_model: dict, *args: Any, **kwargs: Any) -> None:
        if language_model.get('type') != 'FrozenBert':
            language_model = {**language_model, 'type': BlockBert}
        super().__init__(language_model, *args, **kwargs)
        use_fast_layers(self)

    def _init_layers(self) -> None:
        super()._init_layers()
        # mmdet encodes a box in 512 channels at any width, but sizes this layer for 256 only.
        self.decoder.ref_point_head = MLP(512, self.embed_dims, self.embed_dims, 2)
        for layer in self.decoder.layers:
            layer.cross_attn_text.register_forward_pre_hook(_no_key_positions, with_kwargs=True)

    def rename_checkpoint(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        """Convert transformers' layout, and spell out the scale of plain dot products.

        mmdet's fine-tuning configs learn a scale, starting from a checkpoint that has none.
        """
        state, settings = split_settings(state)
        if settings:
            check_repository_settings(self, settings)
        state, heads = from_transformers(state), 'bbox_head.cls_branches'
        if any(key.startswith(heads) for key in state):
            return state
        own = self.get_submodule(heads).named_parameters(heads, remove_duplicate=False)
        return state | {key: torch.zeros_like(x) for key, x in own if key.endswith('.log_scale')}

    @property
    def max_prompt_tokens(self) -> int:
        return min(self.language_model.max_tokens, self.bbox_head.max_text_len)

    @property
    def num_fusion_layers(self) -> int:
        return len(self.encoder.fusion_layers)

    def forward_encoder(
        self,
        feat: Tensor,
        feat_mask: Tensor | None,
        feat_pos: Tensor,
        spatial_shapes: Tensor | Sizes,
        level_start_index: Tensor,
        valid_ratios: Tensor,
        text_dict: dict,
        num_layers: int | None = None,
    ) -> dict:
        """Run the encoder on P prompts, and on P images or one.

        With prompts of different lengths, mmdet's encoder attends to the text's padding and gives
        samples each other's block masks. This one does neither.
        """
        encoder = self.encoder
        points = encoder.get_encoder_reference_points(spatial_shapes, valid_ratios, feat.device)
        text = text_dict['embedded']
        text_pos = get_text_sine_pos_embed(
            text_dict['position_ids'][..., None], num_pos_feats=self.embed_dims, exchange_xy=False
        )
        heads = encoder.text_layers[0].self_attn_cfg.num_heads
        other_block = ~text_dict['masks'].repeat_interleave(heads, 0)
        log_copies = _log_copies(text_dict)
        for index in range(encoder.num_layers)[:num_layers]:
            feat, text = fuse(encoder.fusion_layers[index], feat, text, log_copies, feat_mask)
            text = encoder.text_layers[index](
                text, text_pos, key_padding_mask=None, attn_mask=other_block
            )
            feat = encoder.layers[index](
                feat,
                feat_pos,
                key_padding_mask=feat_mask,
                reference_points=points,
                spatial_shapes=spatial_shapes,
                level_start_index=level_start_index,
            )
        return dict(
            memory=feat,
            memory_mask=feat_mask,
            spatial_shapes=spatial_shapes,
            memory_text=text,
            text_token_mask=text_dict['text_token_mask'],
        )

    def _embed_image(self, image: Tensor, sample: DetDataSample) -> _Image:
        shapes = dict(batch_input_shape=image.shape[2:], img_shape=sample.img_shape)
        levels = [level.float() for level in self.extract_feat(image)]  # sets the positions' dtype
        inputs, decoder_inputs = self.pre_transformer(levels, [DetDataSample(metainfo=shapes)])
        if inputs['feat'].size(1) < self.num_queries:
            raise ValueError(
                f'image {sample.get("img_path") or "array"} is {image.size(3)} x {image.size(2)} '
                f'pixels after resizing, too few for the {self.num_queries} queries'
            )
        inputs['spatial_shapes'] = decoder_inputs['spatial_shapes'] = map_sizes(levels)
        # With its projection left out, mmdet's method only zeroes the tokens that cannot propose.
        usable, anchors = GroundingDINO.gen_encoder_output_proposals(
            SimpleNamespace(memory_trans_fc=nn.Identity(), memory_trans_norm=nn.Identity()),
            torch.ones_like(inputs['feat'][..., :1]),
            inputs['feat_mask'],
            inputs['spatial_shapes'],
        )
        return _Image(inputs, decoder_inputs, anchors[0], usable)

    def _score(
        self, embedded: _Image, prompts: Sequence[NameIds], sinks: Sinks
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield each prompt's (Q, C + S) scores and (Q, 4) relative xyxy boxes."""
        feat = embedded.encoder_inputs['feat']
        size = max(1, (CPU_BATCH_TOKENS if feat.is_cpu else DEVICE_BATCH_TOKENS) // feat.size(1))
        encoded = self.encode(prompts, sinks)
        for start in range(0, len(encoded), size):
            batch = encoded[start : start + size]
            scores, boxes = self.score_batch(embedded, self.collate(batch))
            for index, prompt in enumerate(batch):
                yield scores[index, :, : len(prompt.label_tokens)], boxes[index]

    def score_batch(self, embedded: _Image, text_dict: dict) -> tuple[Tensor, Tensor]:
        """Return (P, Q, most labels) scores and (P, Q, 4) boxes, for :meth:`collate`'s prompts."""
        memory = self.forward_encoder(**embedded.encoder_inputs, text_dict=text_dict)
        # bf16 has 129 values between 0.5 and 1: too few for ranks, scores and coordinates.
        with torch.autocast(embedded.anchors.device.type, enabled=False):
            return self._decode(memory, text_dict, embedded)

    def encode(self, prompts: Sequence[NameIds], sinks: Sinks) -> list[BlockPrompt]:
        """Run BERT on each prompt, with the sinks after its names."""
        # BERT reads few tokens here, and its attention fails under the CPU autocast of torch 2.1.
        with torch.autocast(self.level_embed.device.type, enabled=False):
            return encode_prompts(self.language_model, prompts, sinks)

    def collate(self, prompts: Sequence[BlockPrompt]) -> dict:
        """Batch encoded prompts as mmdet's ``text_dict``, projected to the model's width."""
        text_dict = collate_prompts(prompts)
        return dict(text_dict, embedded=self.text_feat_map(text_dict['embedded']))

    def _decode(self, memory: dict, text_dict: dict, image: _Image) -> tuple[Tensor, Tensor]:
        """Return boxes, and as each label's score the mean probability of its tokens."""
        features, text = memory['memory'].float(), memory['memory_text'].float()
        is_token = text_dict['text_token_mask']
        outputs = self.forward_decoder(
            **image.decoder_inputs,
            query=self.query_embedding.weight.expand(len(text), -1, -1),
            reference_points=self._propose(features, text, is_token, image),
            memory=features,
            memory_text=text,
            # torch adds a float key-padding mask to the logits of the attention to the text.
            text_attention_mask=_log_copies(text_dict),
        )
        head, last = self.bbox_head, self.decoder.num_layers - 1
        hidden, references = outputs['hidden_states'][last], outputs['references'][last]
        logits = head.cls_branches[last](hidden, text, is_token)[..., : text.size(1)]
        boxes = head.reg_branches[last](hidden) + inverse_sigmoid(references)
        return logits.sigmoid() @ text_dict['label_means'], bbox_cxcywh_to_xyxy(boxes.sigmoid())

    def _propose(self, features: Tensor, text: Tensor, is_token: Tensor, image: _Image) -> Tensor:
        """Return the (P, Q, 4) boxes of ``pre_decoder``, which would regress all N tokens."""

        def project(features: Tensor, usable: Tensor) -> Tensor:
            return self.memory_trans_norm(self.memory_trans_fc(features * usable))

        def best_match(features: Tensor, usable: Tensor) -> Tensor:
            products = text @ project(features, usable).mT  # the head's scale and bias keep ranks
            return products.masked_fill_(~is_token[..., None], -torch.inf).amax(1)

        matches = by_rows(best_match, features, image.usable, width=4 * self.embed_dims)
        best = matches.topk(self.num_queries).indices  # (P, Q)
        prompts = torch.arange(len(best), device=best.device)[:, None]
        chosen = project(features[prompts, best], image.usable[0, best])
        changes = self.bbox_head.reg_branches[self.decoder.num_layers](chosen)
        return (changes + image.anchors[best]).sigmoid()

    def select(self, output: tuple[Tensor, Tensor], num_classes: int, discard: str) -> InstanceData:
        scores, boxes = output
        cap = (self.test_cfg or {}).get('max_per_img', self.num_queries)
        scores, query, labels = select_detections(scores, num_classes, discard=discard, cap=cap)
        return InstanceData(bboxes=boxes[query], scores=scores, labels=labels)

    def _attend(
        self, embedded: _Image, name_ids: NameIds, sinks: Sinks, layer: int
    ) -> list[Tensor]:
        [prompt] = self.encode([name_ids], sinks)
        text_dict = self.collate([prompt])
        before = self.forward_encoder(
            **embedded.encoder_inputs, text_dict=text_dict, num_layers=layer
        )
        return attention_shares(
            self.encoder.fusion_layers[layer],
            before['memory'],
            before['memory_text'],
            _log_copies(text_dict),
            prompt.token_groups(len(name_ids)).to(before['memory'].device),
            before['spatial_shapes'],
        )


def _no_key_positions(layer: nn.Module, args: tuple, kwargs: dict) -> tuple[tuple, dict]:
    """mmcv gives the keys the queries' positions if a prompt has as many tokens as queries."""
    return args, dict(kwargs, key_pos=kwargs['key'].new_zeros(()))


def _log_copies(text_dict: dict) -> Tensor:
    """In training, each token but the padding stands for itself."""
    return text_dict.get('copies', text_dict['text_token_mask']).float().log()
