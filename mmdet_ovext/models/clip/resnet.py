"""A frozen CLIP ResNet as a backbone."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from mmcv.cnn import fuse_conv_bn
from mmdet.registry import MODELS
from torch import Tensor, nn

from ...checkpoints.prompt_file import read_region_prompt
from ...ops import use_fast_layers
from ...ops.tracing import is_tracing
from ...storage import digest
from ...storage.cache import TensorCache
from ..hosts import belongs_in
from .frozen import Frozen, clip_identity, load_clip
from .last_stage import LastStage
from .regions import ResNetRegions, project_cells, project_positions
from .text import TextEncoder


@MODELS.register_module()
class CLIPResNet(Frozen):
    """The image tower of an open_clip ResNet, with its text encoder as ``text``.

    Args:
        model_name: See :func:`load_clip`.
        pretrained: See :func:`load_clip`.
        out_indices: The stages that go to the neck; 0 is C2 and 3 is C5.
        templates: Prompt templates for class names; see :func:`prompt_templates`.
        max_tokens: See ``TextEncoder``.
        region_prompt: A file of CORA's or a checkpoint of ours that training starts from, in place
            of CLIP's own table. The region prompt is the position table of the attention pool.
            Checkpoints hold it, so testing needs no such file.
        learn_prompt: Train it, which adapts the pool from whole images to regions.
        cache_gb: Above 0, training keeps up to this much of its feature maps on disk and rounds
            all of them to fp16. That pays only if the pipeline repeats its images exactly.
        pin_clip: Identify CLIP by all of its weights, and load no checkpoint that does not.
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
        identity = clip_identity(clip, pin_clip)
        del clip.visual
        super().__init__(fuse_conv_bn(visual).to(memory_format=torch.channels_last), **identity)
        use_fast_layers(self.net)
        table = self.net.attnpool.positional_embedding
        self.region_prompt = nn.Parameter(table.float().clone(), requires_grad=learn_prompt)
        self.prompt_file, self.learn_prompt = region_prompt, learn_prompt
        self.embed_dims: int = self.net.output_dim
        self.text = TextEncoder(clip, tokenizer, templates, max_tokens)
        self.out_indices = tuple(out_indices)
        self.cache = TensorCache('features', cache_gb) if cache_gb else None
        self._stage = LastStage(self.net.layer4, bins=round((len(table) - 1) ** 0.5))
        self._projected_prompt: tuple[Tensor, list[Tensor]] | None = None

    def _apply(self, fn: Callable, recurse: bool = True) -> Frozen:
        self._projected_prompt = None
        return super()._apply(fn, recurse)

    def init_weights(self) -> None:
        if self.prompt_file is not None:
            table = read_region_prompt(self.prompt_file, self.region_prompt.shape)
            self.region_prompt.data.copy_(table)

    def check_start(self, state_dict: dict, prefix: str) -> None:
        """Refuse weights whose region prompt is not that of the file, where both are at hand."""
        stored = state_dict.get(f'{prefix}region_prompt')
        if stored is None or self.prompt_file is None or not Path(self.prompt_file).is_file():
            return
        table = read_region_prompt(self.prompt_file, self.region_prompt.shape)
        if not torch.equal(stored.half().cpu(), table.half()):  # published weights are rounded
            raise ValueError(
                f'the checkpoint holds another region prompt than {self.prompt_file}: set '
                'model.backbone.region_prompt=None to keep it, or fine-tune from the file with '
                'default_hooks.strict_load.skip_keys=backbone.region_prompt'
            )

    def _load_from_state_dict(self, state_dict: dict, prefix: str, *args: Any) -> None:
        if not self.learn_prompt:  # a learned one has moved on from its file
            self.check_start(state_dict, prefix)
        super()._load_from_state_dict(state_dict, prefix, *args)

    @belongs_in("OVDQUO and other users of regions; mmdet's detectors take CLIPResNetMaps")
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
        pool = self.net.attnpool, self.region_prompt, self._positions()
        regions = ResNetRegions(self._stage, *pool, c4, c5, cells, extents.flip(1))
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

    def _positions(self) -> list[Tensor]:
        """Project the region prompt, unless it has the same values as last time."""
        table = self.region_prompt
        if is_tracing() or (table.requires_grad and torch.is_grad_enabled()):
            return project_positions(self.net.attnpool, table)
        if self._projected_prompt is None or not torch.equal(self._projected_prompt[0], table):
            with torch.autocast(table.device.type, enabled=False):  # the result is kept
                self._projected_prompt = table.clone(), project_positions(self.net.attnpool, table)
        return self._projected_prompt[1]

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


@MODELS.register_module()
class CLIPResNetMaps(CLIPResNet):
    """``CLIPResNet`` as a plain mmdet backbone, which gives only its maps.

    Args:
        cache_tests: Use the cache outside training too, to label the training photos.
        **kwargs: ``CLIPResNet``'s.
    """

    def __init__(self, *args: Any, cache_tests: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.cache_tests = cache_tests

    def forward(self, images: Tensor) -> Any:  # type: ignore[override]
        return self.maps(images)

    def train(self, mode: bool = True) -> 'CLIPResNetMaps':
        return super().train(mode or self.cache_tests)
