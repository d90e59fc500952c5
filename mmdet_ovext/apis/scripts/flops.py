"""The FLOPs and parameters of our detectors, for ``get_flops.py``.

mmengine traces the ``tensor`` mode, in which our detectors stop before the prompt or do not run.
It also skips fused attention, and frozen networks are no submodules. So this counts the operators
that ``predict`` dispatches. As in mmengine, a multiply-add is one FLOP.
"""

import os
from argparse import Namespace
from collections.abc import Callable
from math import prod
from typing import Any
from unittest import mock

import torch
from mmdet.models import DeformableDETR
from mmengine.logging import print_log
from torch import Size, Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.flop_counter import FlopCounterMode

from ...models.clip import CLIPResNet
from ...models.clip.frozen import Frozen
from ...paths import defined_here


def _attention(query: Size, key: Size, value: Size, *args: Any, **kwargs: Any) -> int:
    return 2 * prod(query[:-1]) * key[-2] * (query[-1] + value[-1])


def _weighted_rows(table: Size, index: Size, *args: Any, **kwargs: Any) -> int:
    return 2 * prod(index) * table[1]


def _linear(input: Size, weight: Size, *args: Any, **kwargs: Any) -> int:
    return 2 * prod(input) * weight[0]


def _matrix_vector(matrix: Size, *args: Any, **kwargs: Any) -> int:
    return 2 * prod(matrix)


def _bilinear(input: Size, grid: Size, *args: Any, **kwargs: Any) -> int:
    return 2 * 4 * input[1] * prod(grid[:-1])


#: Operators that torch's counter has no formula for. Like its own, these count a multiply-add as 2.
FORMULAS: dict[tuple[str, str], Callable[..., int]] = {
    ('aten', '_scaled_dot_product_flash_attention_for_cpu'): _attention,
    ('aten', '_embedding_bag'): _weighted_rows,  # deformable attention and convolution
    ('aten', '_embedding_bag_forward_only'): _weighted_rows,
    ('aten', 'grid_sampler_2d'): _bilinear,
    ('aten', 'mv'): _matrix_vector,
    ('mkldnn', '_linear_pointwise'): _linear,
}


class _Unfused(TorchFunctionMode):
    """Under any such mode, ``nn.MultiheadAttention`` leaves its opaque single-kernel path."""

    def __torch_function__(
        self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        return func(*args, **(kwargs or {}))


@torch.no_grad()
def count_flops(run: Callable[[], object]) -> int:
    """Count the multiply-adds in the products, convolutions, attention and sampling of a call."""
    formulas = {
        operator: formula
        for (library, name), formula in FORMULAS.items()
        if (operator := getattr(getattr(torch.ops, library), name, None)) is not None
    }
    counter = FlopCounterMode(display=False, custom_mapping=formulas)
    with mock.patch.dict(os.environ, OVEXT_TRITON='0'), _Unfused(), counter:
        run()
    return counter.get_total_flops() // 2


def count_parameters(model: nn.Module) -> tuple[int, int]:
    """Return the numbers of parameters in the model itself, and in its frozen networks."""
    networks = nn.ModuleList(part.net for part in model.modules() if isinstance(part, Frozen))
    own, frozen = (sum(p.numel() for p in module.parameters()) for module in (model, networks))
    return own, frozen


def count_predictions(script: Any, args: Namespace) -> None:
    """Replace the script's counter, for models that have a part of ours."""
    stock_counter = script.get_model_complexity_info
    started = False

    @torch.no_grad()
    def complexity(model: nn.Module, shape: None, inputs: Tensor, **options: Any) -> dict:
        nonlocal started
        if not any(defined_here(type(part)) for part in model.modules()):
            return stock_counter(model, shape, inputs=inputs, **options)
        own, frozen = count_parameters(model)
        if not started:
            started = True
            _prepare(model)
            print_log(
                'Flops: the multiply-adds of a whole prediction, with all prompts of the image, '
                'less text embeddings that are cached, norms, activations and NMS. '
                f'Params: {own:,} in the detector and {frozen:,} in frozen networks.',
                logger='current',
            )
        model(inputs, mode='predict')  # encodes the names
        return dict(flops=count_flops(lambda: model(inputs, mode='predict')), params=own + frozen)

    script.get_model_complexity_info = complexity


def _prepare(model: nn.Module) -> None:
    """Make the count complete and repeatable."""
    model.requires_grad_(False)  # torch's counter fails on a view of a trainable parameter
    for part in model.modules():
        if isinstance(part, CLIPResNet):
            part.cache = None  # cached feature maps would hide the backbone
    # The script leaves a DETR's level embedding uninitialised. With zeros all queries tie, so
    # OV-DQUO cannot stop early, and its count is the upper bound.
    if isinstance(model, DeformableDETR):
        for parameter in model.parameters():
            parameter.zero_()
