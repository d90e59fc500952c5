"""Running a chain of per-token steps on a block of tokens at a time.

A temporary of more than a few megabytes comes fresh from the kernel, page by page, and leaves the
cache before the next step reads it. The allocator reuses a small one, while it is still cached.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from .tracing import is_tracing

# Numbers in a block's temporaries. Off the CPU, blocks serve only to bound the memory.
CPU_BLOCK, DEVICE_BLOCK = 2**21, 2**27


def by_rows(
    function: Callable[..., Tensor], *tensors: Tensor, width: int, with_grad: bool = False
) -> Tensor:
    """Compute ``function(*tensors)`` on blocks of the second axis, which it must not mix.

    Args:
        function: Maps (B or 1, n, ...) blocks to a (B, n, ...) one.
        tensors: Each (B or 1, N, ...).
        width: About how many numbers ``function`` holds at once for each row of the first tensor.
        with_grad: Use blocks under autograd too. That is slow if ``function`` reads a large
            tensor besides its arguments, since each block yields a whole gradient for it.
    """
    if is_tracing():  # a trace would unroll the loop
        return function(*tensors)
    batch, length = tensors[0].shape[:2]
    rows = max(1, (CPU_BLOCK if tensors[0].is_cpu else DEVICE_BLOCK) // max(1, batch * width))
    if length <= rows or (torch.is_grad_enabled() and not with_grad):
        return function(*tensors)
    count = -(-length // rows)
    rows = -(-length // count)  # even blocks: a short last one would run slowly
    results = map(function, *(tensor.split(rows, dim=1) for tensor in tensors))
    if torch.is_grad_enabled():
        return torch.cat(list(results), dim=1)
    for index, result in enumerate(results):
        if index == 0:
            output = result.new_empty(result.size(0), length, *result.shape[2:])
        output[:, index * rows : (index + 1) * rows] = result
    return output
