"""Where a model runs, and in which precision."""

from collections.abc import Callable
from typing import Any

import torch
from mmengine.device import get_device
from mmengine.structures import InstanceData
from mmengine.utils import apply_to
from torch import nn

from ...compat.cpu_amp import cpu_has_bf16

PRECISIONS = ('fp32', 'bf16')


def usable_device(device: str | torch.device | None, precision: str) -> torch.device:
    """Return the device, by default a GPU if there is one, having checked it and the precision."""
    try:
        usable = torch.empty(0, device=get_device() if device is None else device).device
    except (AssertionError, RuntimeError) as error:  # a CPU build of torch asserts
        raise ValueError(f'device {device!r} cannot be used: {error}') from error
    if not _holds_instances(usable):
        raise ValueError(
            f"device {device!r} cannot be used: mmengine's InstanceData does not support "
            f'{usable.type} tensors. Use cpu'
        )
    if precision not in PRECISIONS:
        raise ValueError(f'precision must be one of {PRECISIONS}, got {precision!r}')
    if precision == 'bf16' and not _has_bf16(usable):
        raise ValueError(
            f'this {usable.type.upper()} device has no bf16 instructions, so bf16 would be '
            'slower than fp32: use fp32'
        )
    return usable


def _holds_instances(device: torch.device) -> bool:
    index = torch.zeros(1, dtype=torch.long, device=device)
    try:
        InstanceData(labels=index)[index]
    except AssertionError:
        return False
    return True


def _has_bf16(device: torch.device) -> bool:
    if device.type == 'cuda':
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == 'cpu' and cpu_has_bf16()


def keep_in_fp32(head: nn.Module, device: torch.device) -> None:
    """Exempt a head from autocast: bf16 has only 129 values from 0.5 to 1 for a score or an edge.

    Each part is exempted on its own, since DETR's decoders call the head's branches directly.
    """

    def in_fp32(forward: Callable) -> Callable:
        def run(*args: Any, **kwargs: Any) -> Any:
            args, kwargs = apply_to([args, kwargs], _is_bf16, torch.Tensor.float)
            with torch.autocast(device.type, enabled=False):
                return forward(*args, **kwargs)

        return run

    for module in head.modules():
        module.forward = in_fp32(module.forward)


def _is_bf16(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.dtype == torch.bfloat16
