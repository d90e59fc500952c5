"""A frozen CLIP ResNet as a backbone."""

from collections.abc import Callable, Sequence
from functools import cached_property

import torch
from mmcv.cnn import fuse_conv_bn
from mmdet.registry import MODELS
from torch import Tensor, nn

from ...checkpoints import read_state_dict
from .cache import TensorCache, digest
from .frozen import Frozen, clip_digest, load_clip
from .regions import ResNetRegions, project_cells
from .text import TextEncoder

PROMPT_KEYS = ('backbone.region_prompt', 'attnpool.positional_embedding')  # ours and CORA's


def read_region_prompt(path: str, shape: torch.Size) -> Tensor:
    """Return the table that replaces the attention pool's position embedding."""
    state = read_state_dict(path)
    tables = [state[key] for key in PROMPT_KEYS if key in state]
    if [table.shape for table in tables] != [shape]:
        found = {key: tuple(value.shape) for key, value in list(state.items())[:3]}
        raise ValueError(
            f'{path} is no region prompt for this CLIP: it should hold one of {PROMPT_KEYS} with '
            f'shape {tuple(shape)}, and starts with {found}'
        )
    return tables[0]


@MODELS.register_module()
class CLIPResNet(Frozen):
    """The image tower of an open_clip ResNet, with its text encoder as ``text``.

    Args:
        model_name: See :func:`load_clip`.
        pretrained: See :func:`load_clip`.
        out_indices: The stages that go to the neck; 0 is C2 and 3 is C5.
        templates: Prompt templates for class names; see :func:`prompt_templates`.
        max_tokens: See ``TextEncoder``.
        region_prompt: A file of CORA's or a checkpoint of ours to start from, in place of CLIP's
            own table. The region prompt is the position table of the attention pool, and the one
            part of this backbone that checkpoints hold.
        learn_prompt: Train it, which adapts the pool from whole images to regions.
        cache_gb: Above 0, training keeps up to this much of its feature maps on disk and rounds
            all of them to fp16. That pays only if the pipeline repeats its images exactly.
        pin_clip: Record in checkpoints which CLIP weights these are, and load no others'.
    """

    padded_shape = None  # it takes a batch as it comes

    def __init__(
        self,
        model_name: str,
        *,
        pretrained: str | None = None,
        out_indices: Sequence[int] = (1, 2),
        templates: str | Sequence[str] = 'imagenet',
        max_tokens: int | None = None,
        region_prompt: str | None = None,
        learn_prompt: bool = False,
        cache_gb: float = 0,
        pin_clip: bool = False,
    ) -> None:
        clip, tokenizer = load_clip(model_name, pretrained)
        visual = clip.get_submodule('visual')
        if not hasattr(visual, 'attnpool'):
            raise ValueError(f'CLIPResNet needs a CLIP with a ResNet, and {model_name!r} has none')
        pin = clip_digest(clip) if pin_clip else None
        del clip.visual
        super().__init__(fuse_conv_bn(visual).to(memory_format=torch.channels_last), pin)
        table = self.net.attnpool.positional_embedding
        if region_prompt is not None:
            table = read_region_prompt(region_prompt, table.shape)
        self.region_prompt = nn.Parameter(table.float().clone(), requires_grad=learn_prompt)
        self.embed_dims: int = self.net.output_dim
        self.text = TextEncoder(clip, tokenizer, templates, max_tokens)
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
        keys = self._keys(images)
        maps = self._maps(images, keys)
        c4, c5 = maps['c4'], maps['c5']
        cells = self._through_cache(self._cells, c5, [f'{self._pool_identity}-{k}' for k in keys])
        regions = ResNetRegions(self.net, self.region_prompt, c4, c5, cells, extents.flip(1))
        return [maps[f'c{index + 2}'] for index in self.out_indices], regions

    def maps(self, images: Tensor) -> list[Tensor]:
        """Return only the maps for the neck."""
        maps = self._maps(images, self._keys(images))
        return [maps[f'c{index + 2}'] for index in self.out_indices]

    def _maps(self, images: Tensor, keys: list[str]) -> dict[str, Tensor]:
        maps = self._through_cache(self._stages, images, keys)
        return {name: x.permute(0, 3, 1, 2) for name, x in maps.items()}

    @torch.no_grad()
    def _stages(self, images: Tensor) -> dict[str, Tensor]:
        x = self.net.stem(images.contiguous(memory_format=torch.channels_last))
        maps = {}
        for index in range(4):
            x = getattr(self.net, f'layer{index + 1}')(x)
            if index in (*self.out_indices, 2, 3):
                maps[f'c{index + 2}'] = x.permute(0, 2, 3, 1)  # as it lies in memory
        return maps

    def _cells(self, c5: Tensor) -> dict[str, Tensor]:
        return project_cells(self.net.attnpool, c5)

    def _keys(self, images: Tensor) -> list[str]:
        """Name each image in the cache. There are no names where it is not in use."""
        if not (self.training and self.cache):
            return []
        return [f'{self._identity}-{digest([image])}' for image in images]

    def _through_cache(
        self, compute: Callable[[Tensor], dict[str, Tensor]], batch: Tensor, keys: list[str]
    ) -> dict[str, Tensor]:
        return self.cache.rows(compute, batch, keys) if self.cache and keys else compute(batch)

    @cached_property
    def _pool_identity(self) -> str:
        return digest(self.net.attnpool.parameters())

    @cached_property
    def _identity(self) -> str:
        convolutions = (p for name, p in self.net.named_parameters() if 'attnpool' not in name)
        return digest([torch.tensor(self.out_indices), *convolutions])
