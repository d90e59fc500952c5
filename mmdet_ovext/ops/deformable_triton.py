"""Deformable attention as one Triton kernel, for the output and for the gradients.

The letters are those of ``deformable.py``. A program takes a few of the N sums, and reads the
corners of their samples straight from the values.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

_TILE = 1024  # sums times channels in one program: eight numbers for each thread of four warps


@triton.jit
def _position(pointer: tl.tensor, live: tl.tensor, size: tl.tensor) -> tl.tensor:
    """Load positions in pixels. Far ones are moved to just outside the map, and a NaN stays."""
    position = tl.load(pointer, mask=live, other=0) * size - 0.5
    position = tl.where(position < -2, -2.0, position)
    return tl.where(position > size, size, position)


@triton.jit
def kernel(
    value: tl.tensor,
    levels: tl.tensor,
    locations: tl.tensor,
    weights: tl.tensor,
    output: tl.tensor,  # in the backward pass, its gradient
    grad_value: tl.tensor,
    grad_locations: tl.tensor,
    grad_weights: tl.tensor,
    num_sums: tl.tensor,
    sums_per_image: tl.tensor,
    num_tokens: tl.tensor,
    H: tl.constexpr,
    C: tl.constexpr,
    L: tl.constexpr,
    P: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    BACKWARD: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    channel = tl.arange(0, COLUMNS)[None, :]
    live = row < num_sums
    tile = live[:, None] & (channel < C)
    dtype = weights.dtype.element_ty
    if BACKWARD:
        grad = tl.load(output + row[:, None] * C + channel, mask=tile, other=0)
    total = tl.zeros((ROWS, COLUMNS), dtype)

    for level in range(L):
        height, width = tl.load(levels + 3 * level), tl.load(levels + 3 * level + 1)
        first = row // sums_per_image * num_tokens + tl.load(levels + 3 * level + 2)
        for point in range(P):
            sample = (row * L + level) * P + point
            weight = tl.load(weights + sample, mask=live, other=0)
            x = _position(locations + 2 * sample, live, width.to(dtype))
            y = _position(locations + 2 * sample + 1, live, height.to(dtype))
            by_weight = tl.zeros((ROWS,), dtype)
            by_x = tl.zeros((ROWS,), dtype)
            by_y = tl.zeros((ROWS,), dtype)
            for corner in tl.static_range(4):
                left, top = tl.floor(x) + corner % 2, tl.floor(y) + corner // 2
                share_x, share_y = 1 - tl.abs(x - left), 1 - tl.abs(y - top)
                inside = (left >= 0) & (left < width) & (top >= 0) & (top < height)
                token = first + top.to(tl.int32) * width + left.to(tl.int32)
                place = ((token * H + row % H) * C)[:, None] + channel
                mask = inside[:, None] & tile
                features = tl.load(value + place, mask=mask, other=0.0).to(dtype)
                share = (weight * share_x * share_y)[:, None]
                if BACKWARD:
                    tl.atomic_add(grad_value + place, share * grad, mask=mask, sem='relaxed')
                    dot = tl.sum(features * grad, axis=1)
                    by_weight += dot * share_x * share_y
                    by_x += dot * share_y * (corner % 2 * 2 - 1)
                    by_y += dot * share_x * (corner // 2 * 2 - 1)
                else:
                    total += share * features
            if BACKWARD:
                tl.store(grad_weights + sample, by_weight, mask=live)
                tl.store(grad_locations + 2 * sample, by_x * weight * width, mask=live)
                tl.store(grad_locations + 2 * sample + 1, by_y * weight * height, mask=live)
    if not BACKWARD:
        tl.store(output + row[:, None] * C + channel, total, mask=tile)


def _launch(inputs: list[Tensor], output: Tensor, grads: list[Tensor] | None = None) -> None:
    value, weights = inputs[0], inputs[3]
    batch, queries, heads, levels, points = weights.shape
    columns = triton.next_power_of_2(value.size(3))
    rows, sums = max(1, _TILE // columns), batch * queries * heads
    with torch.cuda.device_of(value):
        kernel[(triton.cdiv(sums, rows),)](
            *inputs,
            output,
            *(grads or (None, None, None)),
            sums,
            queries * heads,
            value.size(1),
            H=heads,
            C=value.size(3),
            L=levels,
            P=points,
            ROWS=rows,
            COLUMNS=columns,
            BACKWARD=grads is not None,
        )


class TritonSample(torch.autograd.Function):
    """The op, in the dtype of the weights. ``levels`` holds each height, width and first token.

    The gradient of the values is added up atomically, so its last bits vary from run to run.
    """

    @staticmethod
    def forward(
        ctx: Any, value: Tensor, levels: Tensor, locations: Tensor, weights: Tensor
    ) -> Tensor:
        inputs = [tensor.contiguous() for tensor in (value, levels, locations, weights)]
        ctx.save_for_backward(*inputs)
        output = weights.new_empty(*weights.shape[:2], value.size(2) * value.size(3))
        _launch(inputs, output)
        return output

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        value, _, locations, weights = inputs = list(ctx.saved_tensors)
        grads = [weights.new_zeros(value.shape), *map(torch.empty_like, (locations, weights))]
        _launch(inputs, grad_output.contiguous(), grads)
        return grads[0], None, grads[1], grads[2]
