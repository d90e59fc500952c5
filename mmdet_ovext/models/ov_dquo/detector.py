"""OV-DQUO (Wang et al., arXiv 2405.17913): DINO with text-conditioned queries on a frozen CLIP."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from mmdet.datasets import LVISV1Dataset
from mmdet.models import DINO
from mmdet.models.layers import MLP
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample, SampleList
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy, bbox_flip
from mmengine.structures import InstanceData
from torch import Tensor

from ...checkpoints import StrictLoading
from ...ops import use_fast_layers
from ...ops.deformable import map_sizes
from ...ops.tracing import is_tracing
from ..clip.regions import Regions
from ..samples import prompted_names, shared_names, store_answers
from .conditioning import cosine_boost, near_unknown, sample_classes
from .denoising import DenoisingQueries
from .early_stop import detect_lazily
from .encoder import encode_padded
from .parts import check_parts
from .region_prompt import naming_loss
from .scoring import cosine
from .targets import collate_targets

GENERAL_NAMES = tuple(LVISV1Dataset.METAINFO['classes'])
GENERAL_TEMPLATE = 'a photo of a {}.'
PROMPTS_PER_BATCH = 16


class Proposals(NamedTuple):
    """R boxes per image, from the encoder."""

    logits: Tensor  # (B, R), objectness
    boxes: Tensor  # (B, R, 4), cxcywh
    embeddings: Tensor  # (B, R, D), CLIP's


class View(NamedTuple):
    """All that is computed for one image before the text enters."""

    encoded: dict[str, Any]
    regions: Regions
    candidates: Proposals


class Prompts(NamedTuple):
    """P prompts of C classes each."""

    labels: Tensor  # (P, C), indices into the sample's names
    text: Tensor  # (P, C, D)
    boost: Tensor  # (P, C), added to the cosines
    general_text: Tensor | None  # the vocabulary behind "none of the above"
    best_name: bool

    def split(self, size: int) -> list['Prompts']:
        parts = zip(*(x.split(size) for x in (self.labels, self.text, self.boost)), strict=True)
        return [
            self._replace(labels=labels, text=text, boost=boost) for labels, text, boost in parts
        ]


@MODELS.register_module()
class OVDQUO(StrictLoading, DINO):
    """Detects the classes that each data sample names in its ``text``.

    Args:
        roqis: A ``RoQIsSelector``; ``None`` selects proposals by objectness alone.
        denoising: A ``DenoisingTextQueryGenerator``; ``None`` trains without denoising.
        wildcard: The word that stands for unknown objects in training.
        wildcard_iou_thr: The overlap with an unknown box above which a query takes the wildcard.
        anchor_sizes: Each level's prior box as a fraction of the image.
        sort_queries: Order proposals by class before they meet the learned query embeddings, as
            the release does. Results then depend on the order of the class names.
        **kwargs: DINO's, less ``dn_cfg``.
    """

    def __init__(
        self,
        *,
        roqis: dict | None = None,
        denoising: dict | None = None,
        wildcard: str = 'object',
        wildcard_iou_thr: float = 0.5,
        anchor_sizes: Sequence[float] = (0.05, 0.1, 0.2),
        sort_queries: bool = False,
        **kwargs: Any,
    ) -> None:
        # DINO's own constructor only adds its denoising generator.
        super(DINO, self).__init__(
            with_box_refine=True, as_two_stage=True, num_feature_levels=len(anchor_sizes), **kwargs
        )
        self.roqis = MODELS.build(roqis) if roqis else None
        self.denoising = (
            MODELS.build(dict(denoising, embed_dims=self.embed_dims)) if denoising else None
        )
        # Only training uses the generator, so a config without it can test any checkpoint.
        self.ignored_checkpoint_keys = () if denoising else (r'denoising\.',)
        self.num_candidates = self.roqis.num_candidates if self.roqis else self.num_queries
        if self.num_candidates < self.num_queries:
            raise ValueError(
                f'roqis.num_candidates must be at least num_queries, {self.num_queries}'
            )
        self.wildcard = wildcard
        self.wildcard_iou_thr = wildcard_iou_thr
        self.anchor_sizes = tuple(anchor_sizes)
        self.sort_queries = sort_queries

    def _init_layers(self) -> None:
        check_parts(self.backbone, self.bbox_head)
        super()._init_layers()
        # mmdet encodes a box in 512 channels at any width, but sizes this layer for 256 only.
        self.decoder.ref_point_head = MLP(512, self.embed_dims, self.embed_dims, 2)
        self.text_projection = MLP(self.backbone.embed_dims, 128, self.embed_dims, 2)
        use_fast_layers(self)

    def loss(self, batch_inputs: Tensor, batch_data_samples: SampleList) -> dict[str, Tensor]:
        names = shared_names(batch_data_samples)
        targets = collate_targets(batch_data_samples, len(names))
        if count := self.train_cfg.get('num_sampled_classes'):
            names, targets = sample_classes(names, targets, count)
        text = self.backbone.text([*names, self.wildcard])  # (C + 1, D)
        wildcard_label = len(names)

        image_sizes = [sample.img_shape for sample in batch_data_samples]
        encoded, regions = self.encode(batch_inputs, image_sizes)
        proposals = self.select(self.propose(encoded, regions), text[:wildcard_label])
        labels = cosine(proposals.embeddings, text[:wildcard_label]).argmax(dim=-1)  # equation 1
        unknown = near_unknown(proposals.boxes.detach(), targets, self.wildcard_iou_thr)
        labels = labels.masked_fill(unknown, wildcard_label)

        losses = {}
        if any(parameter.requires_grad for parameter in self.backbone.parameters()):
            losses['loss_prompt'] = naming_loss(regions, text[:wildcard_label], targets)

        text = self.text_projection(text)
        denoising = self.denoising(targets, text, wildcard_label) if self.denoising else None
        text = text.expand(len(labels), -1, -1)
        decoded, labels = self.decode(encoded, proposals.boxes.detach(), labels, text, denoising)
        return losses | self.bbox_head.loss(
            *decoded,
            proposal_logits=proposals.logits,
            proposal_boxes=proposals.boxes,
            query_labels=labels,
            targets=targets,
            denoising=denoising,
        )

    def encode(
        self, images: Tensor, image_sizes: Sequence[Sequence[int]]
    ) -> tuple[dict[str, Any], Regions]:
        """Run backbone, neck and encoder, none of which sees the text."""
        maps, regions = self.backbone(images, image_sizes)
        padded = self.backbone.padded_shape or images.shape[2:]
        shapes = [
            DetDataSample(metainfo=dict(img_shape=size, batch_input_shape=padded))
            for size in image_sizes
        ]
        levels = self.neck(maps)
        if len(levels) != len(self.anchor_sizes):
            raise ValueError(f'model.anchor_sizes needs one size for each of {len(levels)} levels')
        inputs, encoded = self.pre_transformer(levels, shapes)
        inputs['spatial_shapes'] = encoded['spatial_shapes'] = map_sizes(levels)
        if inputs['feat_mask'] is None or is_tracing():
            return dict(encoded, memory=self.forward_encoder(**inputs)['memory']), regions
        return dict(encoded, memory=encode_padded(self.encoder, **inputs)), regions

    def propose(self, encoded: dict[str, Any], regions: Regions) -> Proposals:
        """Return the encoder's best boxes by objectness, with their CLIP embeddings."""
        shapes = encoded['spatial_shapes']
        memory, anchors = self.gen_encoder_output_proposals(
            encoded['memory'], encoded['memory_mask'], shapes
        )
        levels = zip(anchors.new_tensor(self.anchor_sizes).logit(), shapes, strict=True)
        sizes = torch.cat([size.expand(height * width) for size, (height, width) in levels])
        anchors[..., 2:] = torch.where(anchors[..., 2:].isinf(), torch.inf, sizes[:, None])

        count = min(self.num_candidates, memory.size(1))
        logits, tokens = self.bbox_head.objectness(memory).topk(count, dim=1)
        boxes = self.bbox_head.propose(_pick(memory, tokens), _pick(anchors, tokens))
        with torch.no_grad():
            embeddings = regions.coarse(bbox_cxcywh_to_xyxy(boxes))
        return Proposals(logits, boxes, embeddings)

    def select(self, candidates: Proposals, text: Tensor) -> Proposals:
        """Keep ``num_queries`` proposals for the classes in ``text``, (C, D) or (B, C, D)."""
        if self.roqis is None:
            return candidates
        objectness = candidates.logits.detach().sigmoid()
        kept = self.roqis(cosine(candidates.embeddings, text), objectness, self.num_queries)
        return Proposals(*(_pick(field, kept) for field in candidates))

    def decode(
        self,
        encoded: dict[str, Any],
        boxes: Tensor,
        labels: Tensor,
        text: Tensor,
        denoising: DenoisingQueries | None = None,
    ) -> tuple[tuple[Tensor, list[Tensor]], Tensor]:
        """Refine boxes, (B, Q, 4), each under the row of ``text``, (B, C, width), that labels it.

        Returns:
            The decoder's hidden states and references, and the labels in their order.
        """
        if self.sort_queries:
            labels, order = labels.sort(dim=1, stable=True)
            boxes = _pick(boxes, order)
        query = self.query_embedding.weight[: labels.size(1)] + _pick(text, labels)  # equation 2
        mask = None
        if denoising is not None:
            mask = denoising.attention_mask(labels.size(1))
            query = torch.cat([denoising.content, query], dim=1)
            boxes = torch.cat([denoising.boxes, boxes], dim=1)
        hidden_states, references = self.decoder(
            query=query,
            value=encoded['memory'].expand(len(query), -1, -1),
            key_padding_mask=encoded['memory_mask'],
            self_attn_mask=mask,
            reference_points=boxes,
            spatial_shapes=encoded['spatial_shapes'],
            level_start_index=encoded['level_start_index'],
            valid_ratios=encoded['valid_ratios'],
            reg_branches=self.bbox_head.reg_branches,
        )
        return (hidden_states, list(references)), labels

    def predict(
        self, batch_inputs: Tensor, batch_data_samples: SampleList, rescale: bool = True
    ) -> SampleList:
        """Detect image by image: padding would make results depend on the rest of the batch."""
        for image, sample in zip(batch_inputs, batch_data_samples, strict=True):
            prompts, views = self.embed_prompts(sample), self.embed_views(image, sample)
            score_thr = max(self.test_cfg.score_thr, sample.get('score_floor', 0))
            answers = []
            for batch in prompts.split(PROMPTS_PER_BATCH):
                found = self._answer(views, batch, score_thr)
                for labels, answer in zip(batch.labels, found, strict=True):
                    answer.labels = labels[answer.labels]
                answers += found
            names = prompted_names(sample)
            store_answers(sample, answers, names, rescale=rescale, clip=self.test_cfg.clip_boxes)
        return batch_data_samples

    def embed_prompts(self, sample: DetDataSample) -> Prompts:
        """Encode a sample's names: as one prompt, or with ``per_class`` as one each."""
        names = prompted_names(sample)
        text, general_text = self.backbone.text(names), None
        boost = cosine_boost(names, self.test_cfg.get('class_boost', {})).to(text)
        labels = torch.arange(len(names), device=text.device)
        labels = labels[:, None] if sample.get('per_class') else labels[None]
        if self.bbox_head.none_rank:
            general_text = self.backbone.text.vocabulary(GENERAL_NAMES, GENERAL_TEMPLATE)
        best_name = sample.get('best_name', False)
        return Prompts(labels, text[labels], boost[labels], general_text, best_name)

    def embed_views(self, image: Tensor, sample: DetDataSample) -> list[View]:
        """Encode a (3, H, W) image without its padding, and maybe its mirror image."""
        height, width = sample.img_shape
        image, views = image[None, :, :height, :width], []
        for pixels in [image, image.flip(-1)] if self.test_cfg.get('mirror') else [image]:
            encoded, regions = self.encode(pixels, [pixels.shape[2:]])
            views.append(View(encoded, regions, self.propose(encoded, regions)))
        return views

    def match(self, view: View, prompts: Prompts) -> tuple[Tensor, Tensor]:
        """Run the decoder for each prompt: the view's xyxy boxes, (P, Q, 4), and match, (P, Q)."""
        text = prompts.text
        repeated = Proposals(*(x.expand(len(text), *x.shape[1:]) for x in view.candidates))
        proposals = self.select(repeated, text)
        cosines = cosine(proposals.embeddings, text) + prompts.boost[:, None]
        labels = cosines.argmax(dim=-1)  # equation 1
        decoded, _ = self.decode(view.encoded, proposals.boxes, labels, self.text_projection(text))
        return self.bbox_head.predict(*decoded)

    def classify(self, view: View, prompts: Prompts, boxes: Tensor, rows: Tensor) -> Tensor:
        """Name a view's boxes, (R, 4), each in the prompt that ``rows``, (R,), gives: (R, C)."""
        return self.bbox_head.classify(
            boxes,
            rows,
            regions=view.regions,
            text=prompts.text,
            general_text=prompts.general_text,
            best_name=prompts.best_name,
        )

    def _answer(
        self, views: Sequence[View], prompts: Prompts, score_thr: float
    ) -> list[InstanceData]:
        boxes, match = zip(*(self.match(view, prompts) for view in views), strict=True)
        num_classes = prompts.text.size(1)

        def classify(chosen: Tensor) -> Tensor:
            probabilities = prompts.text.new_empty(*chosen.shape, num_classes)  # (P, views * Q, C)
            parts = (x.chunk(len(views), dim=1) for x in (chosen, probabilities))
            for view, own_boxes, wanted, part in zip(views, boxes, *parts, strict=True):
                if len(rows := torch.where(wanted)[0]):
                    part[wanted] = self.classify(view, prompts, own_boxes[wanted], rows)
            return probabilities[chosen]

        return detect_lazily(
            join_views(boxes),
            torch.cat(match, dim=1),
            classify,
            num_classes,
            score_thr=score_thr,
            iou_thr=self.test_cfg.nms_iou_thr,
            max_boxes=self.test_cfg.max_per_img,
            vote_iou_thr=self.test_cfg.get('vote_iou_thr'),
        )

    def _forward(self, batch_inputs: Tensor, batch_data_samples: SampleList) -> Proposals:
        """mmdet's ``tensor`` mode: all that is computed before the text enters."""
        if torch.jit.is_tracing():
            warnings.warn(
                'this trace ends before the decoder: count FLOPs with tools/run_mmdet.py get_flops',
                stacklevel=2,
            )
        image_sizes = [sample.img_shape for sample in batch_data_samples]
        return self.propose(*self.encode(batch_inputs, image_sizes))


def join_views(boxes: Sequence[Tensor]) -> Tensor:
    """Join the (P, Q, 4) boxes of an image and of any mirror image, in the frame of the first."""
    return torch.cat([boxes[0], *(bbox_flip(mirrored, (1, 1)) for mirrored in boxes[1:])], dim=1)


def _pick(rows: Tensor, index: Tensor) -> Tensor:
    """Gather along the second axis: (B, N, ...) by (B, K) gives (B, K, ...)."""
    return rows[torch.arange(len(index), device=index.device)[:, None], index]
