"""Grounding DINO with attention sinks."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from mmdet.models.detectors import GroundingDINO
from mmdet.models.layers import MLP
from mmdet.models.layers.transformer.utils import get_text_sine_pos_embed
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy
from mmengine.structures import InstanceData
from torch import Tensor, nn

from ...ops import use_fast_deformable_attention
from .block_prompt import collate_prompts, encode_prompts
from .discard import select_detections
from .fusion import attention_shares, fuse
from .sink_detector import NameIds, SinkDetector
from .sinks import Sinks
from .text_encoder import BlockBert

# Vision tokens of all the prompts in a batch. A CPU gains only while they fit its cache.
CPU_BATCH_TOKENS, DEVICE_BATCH_TOKENS = 2**12, 2**19


@MODELS.register_module()
class SinkGroundingDINO(SinkDetector, GroundingDINO):
    """mmdet's ``GroundingDINO`` for class lists, honouring ``SinkPromptTransform``.

    Arguments, state-dict keys and losses are the parent's, so a config needs only this ``type``.
    mmdet's ``BertModel`` is built as a :class:`BlockBert`.
    """

    #: A constant that older releases of transformers saved with BERT.
    ignored_checkpoint_keys = (r'language_model\..*\.embeddings\.position_ids$',)

    def __init__(self, language_model: dict, *args: Any, **kwargs: Any) -> None:
        if language_model.get('type') != 'FrozenBert':
            language_model = {**language_model, 'type': BlockBert}
        super().__init__(language_model, *args, **kwargs)

    def _init_layers(self) -> None:
        super()._init_layers()
        # mmdet encodes a box in 512 channels at any width, but sizes this layer for 256 only.
        self.decoder.ref_point_head = MLP(512, self.embed_dims, self.embed_dims, 2)
        for layer in self.decoder.layers:
            layer.cross_attn_text.register_forward_pre_hook(_no_key_positions, with_kwargs=True)
        use_fast_deformable_attention(self)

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
        spatial_shapes: Tensor,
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

    def _embed_image(self, image: Tensor, sample: DetDataSample) -> tuple[dict, dict]:
        """Return what ``pre_transformer`` does."""
        shapes = dict(batch_input_shape=image.shape[2:], img_shape=sample.img_shape)
        levels = [level.float() for level in self.extract_feat(image)]  # sets the positions' dtype
        inputs = self.pre_transformer(levels, [DetDataSample(metainfo=shapes)])
        if inputs[0]['feat'].size(1) < self.num_queries:
            raise ValueError(
                f'image {sample.get("img_path") or "array"} is {image.size(3)} x {image.size(2)} '
                f'pixels after resizing, too few for the {self.num_queries} queries'
            )
        return inputs

    def _score(
        self, embedded: tuple[dict, dict], prompts: Sequence[NameIds], sinks: Sinks
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield each prompt's (Q, C + S) scores and (Q, 4) relative cxcywh boxes."""
        encoder_inputs, decoder_inputs = embedded
        feat = encoder_inputs['feat']
        size = max(1, (CPU_BATCH_TOKENS if feat.is_cpu else DEVICE_BATCH_TOKENS) // feat.size(1))
        encoded = encode_prompts(self.language_model, prompts, sinks)
        for start in range(0, len(encoded), size):
            batch = encoded[start : start + size]
            text_dict = self._project_text(collate_prompts(batch))
            memory = self.forward_encoder(**encoder_inputs, text_dict=text_dict)
            # bf16 has 129 values between 0.5 and 1: too few for ranks, scores and coordinates.
            with torch.autocast(feat.device.type, enabled=False):
                scores, boxes = self._decode(memory, text_dict, decoder_inputs)
            for index, prompt in enumerate(batch):
                yield scores[index, :, : len(prompt.label_tokens)], boxes[index]

    def _project_text(self, text_dict: dict) -> dict:
        return dict(text_dict, embedded=self.text_feat_map(text_dict['embedded']))

    def _decode(self, memory: dict, text_dict: dict, decoder_inputs: dict) -> tuple[Tensor, Tensor]:
        """Return boxes, and as each label's score the mean probability of its tokens."""
        features, text = memory['memory'].float(), memory['memory_text'].float()
        mask = memory['memory_mask']
        mask = None if mask is None else mask.expand(len(text), -1)
        query_inputs, head_inputs = self.pre_decoder(
            features, mask, memory['spatial_shapes'], text, memory['text_token_mask']
        )
        # torch adds a float key-padding mask to the logits of the attention from queries to text.
        query_inputs['text_attention_mask'] = _log_copies(text_dict)
        outputs = self.forward_decoder(**decoder_inputs, **query_inputs)
        logits, boxes = self.bbox_head(**outputs, **head_inputs)  # (layers, P, Q, ...)
        return logits[-1, :, :, : text.size(1)].sigmoid() @ text_dict['label_means'], boxes[-1]

    def _select(
        self, output: tuple[Tensor, Tensor], num_classes: int, discard: str
    ) -> InstanceData:
        scores, boxes = output
        cap = (self.test_cfg or {}).get('max_per_img', self.num_queries)
        query, label = select_detections(scores, num_classes, discard=discard, cap=cap)
        return InstanceData(
            bboxes=bbox_cxcywh_to_xyxy(boxes[query]), scores=scores[query, label], labels=label
        )

    def _attend(
        self, embedded: tuple[dict, dict], name_ids: NameIds, sinks: Sinks, layer: int
    ) -> list[Tensor]:
        [prompt] = encode_prompts(self.language_model, [name_ids], sinks)
        text_dict = self._project_text(collate_prompts([prompt]))
        before = self.forward_encoder(**embedded[0], text_dict=text_dict, num_layers=layer)
        return attention_shares(
            self.encoder.fusion_layers[layer],
            before['memory'],
            before['memory_text'],
            _log_copies(text_dict),
            prompt.token_groups(len(name_ids)).to(before['memory'].device),
            before['spatial_shapes'].tolist(),
        )


def _no_key_positions(layer: nn.Module, args: tuple, kwargs: dict) -> tuple[tuple, dict]:
    """mmcv gives the keys the queries' positions if a prompt has as many tokens as queries."""
    return args, dict(kwargs, key_pos=kwargs['key'].new_zeros(()))


def _log_copies(text_dict: dict) -> Tensor:
    """In training, each token but the padding stands for itself."""
    return text_dict.get('copies', text_dict['text_token_mask']).float().log()
