"""Grounding DINO with attention sinks."""

from typing import Any

import torch
from mmdet.models.detectors import GroundingDINO
from mmdet.models.layers.transformer.utils import get_text_sine_pos_embed
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample, SampleList
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy
from mmengine.structures import InstanceData
from torch import Tensor

from ...ops import use_fast_deformable_attention
from ..samples import prompted_names, store_answers
from .block_prompt import BlockPrompt, PromptEncoder
from .discard import select_detections
from .fusion import fuse
from .prompt_tokens import split_into_prompts, tokenize_names
from .sinks import NO_SINKS, Sinks
from .text_encoder import BlockBert


@MODELS.register_module()
class SinkGroundingDINO(GroundingDINO):
    """mmdet's ``GroundingDINO`` for class lists, honouring ``SinkPromptTransform``.

    Arguments, state-dict keys and training are the parent's, so a config needs only this ``type``.
    ``language_model`` is built as a :class:`BlockBert`.

    ``predict`` reads ``text``, ``per_class`` and ``sinks`` from each sample. A list that does not
    fit one prompt is asked in several, each with the sinks and its own ``test_cfg.max_per_img``.
    """

    #: A constant that older releases of transformers saved with BERT.
    ignored_checkpoint_keys = (r'language_model\..*\.embeddings\.position_ids$',)

    def __init__(self, language_model: dict, *args: Any, **kwargs: Any) -> None:
        super().__init__({**language_model, 'type': BlockBert}, *args, **kwargs)

    def _init_layers(self) -> None:
        super()._init_layers()
        use_fast_deformable_attention(self)

    def loss(self, batch_inputs: Tensor, batch_data_samples: SampleList) -> dict | list:
        if any('sinks' in sample for sample in batch_data_samples):
            raise ValueError(
                'attention sinks are not used in training: remove SinkPromptTransform from the '
                'training pipeline'
            )
        return super().loss(batch_inputs, batch_data_samples)

    def predict(
        self, batch_inputs: Tensor, batch_data_samples: SampleList, rescale: bool = True
    ) -> SampleList:
        """Add ``pred_instances``: bboxes, scores, labels and label_names, by falling score."""
        for image, sample in zip(batch_inputs, batch_data_samples, strict=True):
            # Padding to the size of other images would change Swin's windows and the group norms.
            height, width = sample.get('pad_shape', image.shape[1:])
            names = prompted_names(sample)
            answers = self._answer_prompts(image[None, :, :height, :width], sample, names)
            if 'sinks' in sample:
                sample.set_metainfo(dict(answered_with_sinks=True))
            store_answers(sample, answers, names, rescale=rescale)
        return batch_data_samples

    def _answer_prompts(
        self, image: Tensor, sample: DetDataSample, names: tuple[str, ...]
    ) -> list[InstanceData]:
        """Answer all prompts of one (1, 3, height, width) image, with boxes as xyxy fractions."""
        test_cfg: Any = self.test_cfg or {}
        sinks = Sinks(**sample.sinks) if 'sinks' in sample else NO_SINKS
        name_ids = tokenize_names(self.language_model.tokenizer, names)
        prompts = split_into_prompts(
            names,
            name_ids,
            max_tokens=min(self.language_model.max_tokens, self.bbox_head.max_text_len),
            sink_tokens=sinks.num_tokens,
            max_names=1 if sample.get('per_class') else test_cfg.get('chunked_size', -1),
        )
        encode = PromptEncoder(self.language_model, sinks)
        encoder_inputs, decoder_inputs = self._embed_image(image, sample)

        answers = []
        for labels in prompts:
            prompt = encode(name_ids[labels.start : labels.stop])
            memory, text = self._encode(prompt, **encoder_inputs)
            # bf16 has 129 values between 0.5 and 1: too few for ranks, scores and coordinates.
            with torch.autocast(image.device.type, enabled=False):
                scores, boxes = self._decode(prompt, memory.float(), text.float(), decoder_inputs)
            query, label = select_detections(
                scores,
                len(labels),
                discard=sinks.discard,
                cap=test_cfg.get('max_per_img', self.num_queries),
            )
            answers.append(
                InstanceData(
                    bboxes=bbox_cxcywh_to_xyxy(boxes[query]),
                    scores=scores[query, label],
                    labels=label + labels.start,
                )
            )
        return answers

    def _embed_image(self, image: Tensor, sample: DetDataSample) -> tuple[dict, dict]:
        """Run all that does not depend on the prompt. Returns what ``pre_transformer`` does."""
        shapes = dict(batch_input_shape=image.shape[2:], img_shape=sample.img_shape)
        levels = [level.float() for level in self.extract_feat(image)]  # sets the positions' dtype
        inputs = self.pre_transformer(levels, [DetDataSample(metainfo=shapes)])
        if inputs[0]['feat'].size(1) < self.num_queries:
            raise ValueError(
                f'image {sample.get("img_path") or "array"} is {image.size(3)} x {image.size(2)} '
                f'pixels after resizing, too few for the {self.num_queries} queries'
            )
        return inputs

    def _encode(
        self,
        prompt: BlockPrompt,
        feat: Tensor,
        feat_mask: Tensor | None,
        feat_pos: Tensor,
        spatial_shapes: Tensor,
        level_start_index: Tensor,
        valid_ratios: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Run the encoder's layers on :func:`fuse`. Returns (1, N, D) and (1, T, D) features."""
        encoder = self.encoder
        points = encoder.get_encoder_reference_points(spatial_shapes, valid_ratios, feat.device)
        text = self.text_feat_map(prompt.features)
        text_pos = get_text_sine_pos_embed(
            prompt.position_ids[..., None], num_pos_feats=self.embed_dims, exchange_xy=False
        )
        for fusion, text_layer, image_layer in zip(
            encoder.fusion_layers, encoder.text_layers, encoder.layers, strict=True
        ):
            feat, text = fuse(fusion, feat, text, prompt.log_copies, feat_mask)
            text = text_layer(text, text_pos, key_padding_mask=None, attn_mask=~prompt.same_block)
            feat = image_layer(
                feat,
                feat_pos,
                key_padding_mask=feat_mask,
                reference_points=points,
                spatial_shapes=spatial_shapes,
                level_start_index=level_start_index,
            )
        return feat, text

    def _decode(
        self, prompt: BlockPrompt, memory: Tensor, text: Tensor, decoder_inputs: dict
    ) -> tuple[Tensor, Tensor]:
        """Return (Q, C + S) scores and (Q, 4) relative cxcywh boxes."""
        query_inputs, head_inputs = self.pre_decoder(
            memory,
            decoder_inputs['memory_mask'],
            decoder_inputs['spatial_shapes'],
            text,
            text_token_mask=torch.ones_like(prompt.position_ids, dtype=torch.bool),
        )
        # torch adds a float key-padding mask to the logits of the attention from queries to text.
        query_inputs['text_attention_mask'] = prompt.log_copies
        outputs = self.forward_decoder(**decoder_inputs, **query_inputs)
        logits, boxes = self.bbox_head(**outputs, **head_inputs)  # (layers, 1, Q, ...)
        return prompt.label_scores(logits[-1, 0, :, : text.size(1)]), boxes[-1, 0]
