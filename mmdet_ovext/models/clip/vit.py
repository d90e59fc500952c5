"""A frozen CLIP ViT as a backbone."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from torch import Tensor

from ...ops.linear import FastLinearCalls
from ..hosts import belongs_in
from .dense import DenseViT
from .frozen import Frozen, clip_identity, load_clip
from .regions import REGIONS_PER_BATCH, to_cells
from .roi_align import roi_align_weights
from .table import TextTable
from .text import TextEncoder


class ViTRegions:
    """``Regions`` that average a ViT's dense embeddings over each box, by a 1 x 1 RoIAlign.

    Args:
        dense: Unit vectors, (B, D, H, W).
        extents: The share of the padded width and height that each image covers, (B, 2).
    """

    def __init__(self, dense: Tensor, extents: Tensor) -> None:
        self.dense, self.extents = dense, extents

    def coarse(self, boxes: Tensor) -> Tensor:
        height, width = self.dense.shape[2:]
        rois = to_cells(boxes, self.extents, self.dense)
        with torch.autocast(boxes.device.type, enabled=False):
            pooled = [
                roi_align_weights(part, height, width, bins=1)[:, 0] @ cells
                for cells, image_rois in zip(self.dense.flatten(2).mT, rois, strict=True)
                for part in image_rois.split(REGIONS_PER_BATCH)
            ]
        return F.normalize(torch.cat(pooled), dim=-1).unflatten(0, boxes.shape[:2])

    fine = coarse


@MODELS.register_module()
class CLIPViT(Frozen):
    """The image tower of EVA02-CLIP or of a ViT like OpenAI's, with its text encoder as ``text``.

    A ViT attends to its padding, so every image is padded to the same square, whatever its batch.

    Args:
        model_name: See :func:`load_clip`.
        image_size: The side of that square. No image may be larger.
        out_indices: The blocks that go to the neck, from 0.
        pretrained: See :func:`load_clip`.
        last_block: See ``DenseViT``. Fine-tuned weights need the one they were trained with.
        templates: Prompt templates for class names; see :func:`prompt_templates`.
        text_table: A file of ready-made embeddings, which come before the text tower's.
        pin_clip: Identify CLIP by all of its weights, and load no checkpoint that does not.
    """

    def __init__(
        self,
        model_name: str,
        *,
        image_size: int,
        out_indices: Sequence[int],
        pretrained: str | None = None,
        last_block: str = 'value',
        templates: str | Sequence[str] = 'imagenet',
        text_table: str | None = None,
        pin_clip: bool = False,
    ) -> None:
        clip, tokenizer = load_clip(model_name, pretrained)
        identity = clip_identity(clip, pin_clip, last_block)
        super().__init__(DenseViT(clip.visual, image_size, last_block), **identity)
        del clip.visual
        if not all(0 <= index < self.net.depth for index in out_indices):
            raise ValueError(
                f'backbone.out_indices must be from 0 to {self.net.depth - 1}, not {out_indices}'
            )
        self.out_indices = tuple(out_indices)
        self.padded_shape = (image_size, image_size)
        self.embed_dims: int = self.net.output_dim

        tower = clip if hasattr(clip, 'token_embedding') else getattr(clip, 'text', None)
        encoder = None if tower is None else TextEncoder(tower, tokenizer, templates)
        self.text: TextTable | TextEncoder
        if text_table is not None:
            self.text = TextTable(text_table, self.embed_dims, encoder)
        elif encoder is not None:
            self.text = encoder
        else:
            raise ValueError(f'{pretrained} holds no text tower, so backbone.text_table is needed')

    @belongs_in("OVDQUO and other users of regions; mmdet's detectors take CLIPResNetMaps")
    def forward(
        self, images: Tensor, image_sizes: Sequence[Sequence[int]]
    ) -> tuple[list[Tensor], ViTRegions]:
        """Return the maps of the padded square, and the means to embed regions of these images.

        Args:
            images: Normalised, and padded with zeros or not at all, (B, 3, H, W).
            image_sizes: The height and width of each before padding.
        """
        side, sizes = self.padded_shape[0], torch.tensor(image_sizes, dtype=torch.float64)
        if (longest := max(map(max, image_sizes))) > side:
            raise ValueError(
                f'an image has a side of {longest} pixels and backbone.image_size is '
                f'{side}: resize to at most that in the pipeline'
            )
        square = F.pad(images, (0, side - images.size(3), 0, side - images.size(2)))
        with FastLinearCalls():
            maps, dense = self.net(square, self.out_indices)
        return maps, ViTRegions(dense, sizes.flip(1) / side)
