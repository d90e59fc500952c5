"""Matrix products through oneDNN, on a CPU that has AVX-512.

torch hands fp32 products to MKL, which leaves AVX-512 unused on AMD's processors and so runs at
under half of oneDNN's rate. oneDNN could apply a ReLU too, but its ReLU turns a NaN into 0.
"""

import sys
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual
from torch.overrides import TorchFunctionMode

from ..compat.onednn_cache import cpu_has_avx512
from .blocks import by_rows

MIN_PRODUCTS = 2**22  # below this many multiplications, the longer call costs what it gains
HAS_AVX512 = cpu_has_avx512()

_NOTHING = torch.empty(0, 0, dtype=torch.float32, device='cpu')
# torch 2.1 has only the private name, which later versions deprecate.
_is_compiling = getattr(torch.compiler, 'is_compiling', None) or torch._utils.is_compiling


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute ``F.linear``, with its gradients and under autocast too."""
    if _gains(input, weight):
        dtype = (_NOTHING @ _NOTHING).dtype  # autocast's, which each torch reports in its own way
        terms = (input, weight) if bias is None else (input, weight, bias)
        if _fits(terms, dtype):
            if not (torch.is_grad_enabled() and any(term.requires_grad for term in terms)):
                return _product(*(term.to(dtype) for term in terms))
            if dtype == torch.float32:
                return _Linear.apply(input, weight, bias)
    return F.linear(input, weight, bias)


def linear_each(x: Tensor, weights: Tensor) -> Tensor:
    """Apply (B or 1, out, in) weights to (B or 1, N, in) rows, pair by pair: (B, N, out)."""
    if not (len(x) and len(weights) and _gains(x[0], weights[0])):
        return x @ weights.mT
    count = max(len(x), len(weights))
    pairs = x.expand(1, count, -1, -1), weights.expand(1, count, -1, -1)
    return by_rows(  # at this width, each pair is a block
        lambda x, weight: linear(x, weight[0, 0]), *pairs, width=sys.maxsize, with_grad=True
    )[0]


class FastLinearCalls(TorchFunctionMode):
    """A context that turns ``F.linear`` into :func:`linear`, for other libraries' networks.

    It slows every call of torch by microseconds, so it suits few and large operations.
    """

    def __torch_function__(
        self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        return (linear if func is F.linear else func)(*args, **(kwargs or {}))


def runs_on_cpu(x: Tensor) -> bool:
    """Tell whether work on ``x`` is done now, on the CPU, and not recorded in a graph.

    The tools that read graphs (compilers, exporters, torch.fx) know only torch's usual operators.
    """
    return not _is_compiling() and not torch.jit.is_tracing() and torch.is_tensor(x) and x.is_cpu


def _gains(x: Tensor, weight: Tensor) -> bool:
    return (
        HAS_AVX512
        and runs_on_cpu(x)
        and weight.dim() == 2
        and x.numel() * len(weight) >= MIN_PRODUCTS
        and weight.dtype == torch.float32
        and torch.backends.mkldnn.is_available()
        and bool(torch.backends.mkldnn.enabled)
    )


def _fits(terms: tuple[Tensor, ...], dtype: torch.dtype) -> bool:
    """Tell whether oneDNN takes these. torch computes the others, or says what is wrong."""
    x, weight, *bias = terms
    return (
        dtype != torch.float16  # few CPUs with AVX-512 have it
        and all(t.dtype in (torch.float32, dtype) and t.layout == torch.strided for t in terms)
        and all(unpack_dual(t).tangent is None for t in terms)  # forward mode would be lost
        and x.shape[-1:] == weight.shape[1:]
        and all(t.shape == weight.shape[:1] for t in bias)
    )


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if not (weight.is_contiguous() or weight.T.is_contiguous()):
        weight = weight.contiguous()  # oneDNN has only a very slow kernel for other strides
    bias = bias if bias is None else bias.contiguous()
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, 'none', [], '')


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x if ctx.needs_input_grad[1] else None, weight)
        return _product(x, weight, bias).detach()  # or it is a view, which no ReLU may overwrite

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        rows = grad.reshape(-1, grad.size(-1))
        grad_x = linear(grad, weight.T) if ctx.needs_input_grad[0] else None
        grad_weight = None
        if x is not None:
            x = x.reshape(-1, x.size(-1))
            # The left factor is copied to transpose it, so the narrower one goes there.
            grad_weight = linear(rows.T, x.T) if len(weight) <= x.size(1) else linear(x.T, rows.T).T
        return grad_x, grad_weight, rows.sum(0) if ctx.needs_input_grad[2] else None
