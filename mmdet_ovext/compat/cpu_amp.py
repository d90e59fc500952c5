"""mmengine's ``AmpOptimWrapper`` refuses a CPU, although its autocast supports one, in bf16."""

import functools
from typing import Any
from unittest import mock

import torch
from mmengine.device import get_device
from mmengine.optim import AmpOptimWrapper


def cpu_has_bf16() -> bool:
    """Tell whether the CPU computes in bf16. Others emulate it, several times slower than fp32."""
    if not hasattr(torch.cpu, 'get_capabilities'):
        # Older torch has only oneDNN's probe, which also accepts AVX-512 without bf16.
        return torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return any(torch.cpu.get_capabilities().get(key) for key in ('avx512_bf16', 'amx_bf16', 'bf16'))


def repair() -> bool:
    """Without an accelerator, let ``--amp`` train in bf16, which needs no loss scaling."""
    if get_device() != 'cpu':
        return False
    stock_init = AmpOptimWrapper.__init__

    @functools.wraps(stock_init)
    def init(self: Any, loss_scale: Any = None, *args: Any, **options: Any) -> None:
        if not cpu_has_bf16():
            raise ValueError(
                'this CPU has no bf16 instructions, so AMP would be slower than fp32: '
                "drop --amp, or set optim_wrapper.type='OptimWrapper'"
            )
        with mock.patch(f'{AmpOptimWrapper.__module__}.is_cuda_available', return_value=True):
            stock_init(self, dict(enabled=False), *args, **options)

    AmpOptimWrapper.__init__ = init
    return True
