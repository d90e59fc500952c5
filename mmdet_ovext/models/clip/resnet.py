"""A frozen CLIP ResNet as a backbone."""

from collections.abc import Sequence
from functools import cached_property

import torch
from mmcv.cnn import fuse_conv_bn
from mmdet.registry import MODELS
from torch import Tensor

from ...checkpoints import read_state_dict
from .cache import TensorCache, digest
from .frozen import Frozen, load_clip
from .regions import ResNetRegions, project_positions
from .text import TextEncoder

POSITIONS = ('q_positions', 'k_positions', 'v_positions')
PROMPT_KEY = 'attnpool.positional_embedding'


def read_region_prompt(path: str, shape: torch.Size) -> Tensor:
    """Return the table that replaces the attention pool's position embedding."""
    state = read_state_dict(path)
    if list(state) != [PROMPT_KEY] or state[PROMPT_KEY].shape != shape:
        found = {key: tuple(value.shape) for key, value in list(state.items())[:3]}
        raise ValueError(
            f'{path} is no region prompt for this CLIP: it should hold only {PROMPT_KEY!r} of '
            f'shape {tuple(shape)}, and starts with {found}'
        )
    return state[PROMPT_KEY]


@MODELS.register_module()
class CLIPResNet(Frozen):
    """The image tower of an open_clip ResNet, with its text encoder as ``text``.

    Args:
        model_name: See :func:`load_clip`.
        pretrained: See :func:`load_clip`.
        out_indices: The stages that go to the neck; 0 is C2 and 3 is C5.
        templates: Prompt templates for class names; see :func:`prompt_templates`.
        region_prompt: A file of CORA's or of ``RegionPromptLearner``'s, which adapts the attention
            pool from whole images to regions.
        cache_gb: Above 0, training keeps up to this much of its feature maps on disk and rounds
            all of them to fp16. That pays only if the pipeline repeats its images exactly.
    """

    def __init__(
        self,
        model_name: str,
        *,
        pretrained: str | None = None,
        out_indices: Sequence[int] = (1, 2),
        templates: str | Sequence[str] = 'imagenet',
        region_prompt: str | None = None,
        cache_gb: float = 0,
    ) -> None:
        clip, tokenizer = load_clip(model_name, pretrained)
        visual = clip.get_submodule('visual')
        if not hasattr(visual, 'attnpool'):
            raise ValueError(f'CLIPResNet needs a CLIP with a ResNet, and {model_name!r} has none')
        del clip.visual
        super().__init__(fuse_conv_bn(visual).to(memory_format=torch.channels_last))
        table = self.net.attnpool.positional_embedding
        if region_prompt is not None:
            table.copy_(read_region_prompt(region_prompt, table.shape))
        for name, term in zip(POSITIONS, project_positions(self.net.attnpool, table), strict=True):
            self.register_buffer(name, term, persistent=False)
        self.text = TextEncoder(clip, tokenizer, templates)
        self.out_indices = tuple(out_indices)
        self.cache = TensorCache('features', cache_gb) if cache_gb else None

    def forward(
        self, images: Tensor, image_sizes: Sequence[Sequence[int]]
    ) -> tuple[list[Tensor], ResNetRegions]:
        """Return the maps for the neck, and the means to embed regions of these images.

        Args:
            images: Normalised and padded, (B, 3, H, W).
            image_sizes: The height and width of each before padding.
        """
        extents = torch.tensor(image_sizes, dtype=torch.float64) / torch.tensor(images.shape[2:])
        if self.training and self.cache:
            maps = self._cached_stages(images, self.cache)
        else:
            maps = self._stages(images)
        positions = [self.get_buffer(name) for name in POSITIONS]
        regions = ResNetRegions(self.net, positions, maps['c4'], maps['c5'], extents.flip(1))
        return [maps[f'c{index + 2}'] for index in self.out_indices], regions

    @torch.no_grad()
    def _stages(self, images: Tensor) -> dict[str, Tensor]:
        x = self.net.stem(images.contiguous(memory_format=torch.channels_last))
        maps = {}
        for index in range(4):
            x = getattr(self.net, f'layer{index + 1}')(x)
            if index in (*self.out_indices, 2, 3):
                maps[f'c{index + 2}'] = x
        return maps

    def _cached_stages(self, images: Tensor, cache: TensorCache) -> dict[str, Tensor]:
        keys = [f'{self._identity}-{digest([image])}' for image in images]
        entries = {key: entry for key in keys if (entry := cache.get(key))}
        if new := {
            key: self._entry(x) for key, x in zip(keys, images, strict=True) if key not in entries
        }:
            cache.put(new)
            entries.update(new)
        return {
            name: torch.stack([entries[key][name].to(images) for key in keys]).permute(0, 3, 1, 2)
            for name in entries[keys[0]]
        }

    def _entry(self, image: Tensor) -> dict[str, Tensor]:
        with torch.autocast(image.device.type, enabled=False):  # the result is kept
            maps = self._stages(image[None])
        return {name: x[0].permute(1, 2, 0).half().cpu() for name, x in maps.items()}

    @cached_property
    def _identity(self) -> str:
        convolutions = (p for name, p in self.net.named_parameters() if 'attnpool' not in name)
        return digest([torch.tensor(self.out_indices), *convolutions])
