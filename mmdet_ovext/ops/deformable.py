"""Multi-scale deformable attention (Zhu et al., Deformable DETR, equation 3).

B images, Q queries, S tokens, H heads of width C, L levels, P points. N = B * Q * H sums of
K = L * P samples each.

All maps go into one table, with a border of zeros and a common row length. A sample's four
corners are then at fixed distances from its top-left one, none needs a bounds check, and each
weighted sum is one ``embedding_bag``, which never materialises the samples.
"""

from collections.abc import Iterator
from itertools import accumulate
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

_CPU_BLOCK = 1024  # queries at a time, so that their indices and weights stay in the cache
_CPU_GATHER, _DEVICE_GATHER = 2**19, 2**26  # numbers gathered at a time for the gradient
_BORDER = 2  # zeros on each side: a sample clamped into them has neither value nor slope


def deformable_attention(
    value: Tensor, shapes: Tensor, locations: Tensor, weights: Tensor
) -> Tensor:
    """Sum bilinear samples of ``value``, which is zero outside its maps.

    Half-precision inputs are sampled in fp32, under autocast too.

    Args:
        value: (B, S, H, C), the levels' maps flattened one after another.
        shapes: (L, 2), each level's height and width.
        locations: (B, Q, H, L, P, 2), x and y, from 0 to 1 across a map.
        weights: (B, Q, H, L, P).

    Returns:
        (B, Q, H * C), in the dtype of ``value``.
    """
    dtype = torch.promote_types(value.dtype, torch.float32)
    sizes = shapes.tolist()
    if sum(h * w for h, w in sizes) != value.size(1):
        raise ValueError(f'levels of sizes {sizes} do not make {value.size(1)} tokens')
    output = _Sample.apply(value.to(dtype), sizes, locations.to(dtype), weights.to(dtype))
    return output.to(value.dtype)


class _Table:
    """The layout of the padded maps, as (B, H, rows, columns, C) or flat."""

    def __init__(self, value: Tensor, sizes: list[list[int]], points: int) -> None:
        batch, _, heads, channels = value.shape
        self.sizes = sizes
        self.columns = max(w for _, w in sizes) + 2 * _BORDER
        self.tops = [0, *accumulate(h + 2 * _BORDER for h, _ in sizes)]
        self.shape = (batch, heads, self.tops[-1], self.columns, channels)
        self.corner_steps = (0, 1, self.columns, self.columns + 1)

        # Constants are spelled out per head and sample: short broadcast axes do not vectorise.
        rows = [[h, w, top] for (h, w), top in zip(sizes, self.tops, strict=False)]
        levels = torch.tensor(rows, device=value.device).repeat_interleave(points, 0)  # (K, 3)
        self.heights, self.widths = levels.T[:2].repeat(1, heads).to(value.dtype)  # (H * K,) each
        maps = torch.arange(batch * heads, device=value.device).view(batch, heads, 1)
        self.starts = ((maps * self.tops[-1] + levels[:, 2]) * self.columns).flatten(1)

    def _levels(self, table: Tensor) -> Iterator[Tensor]:
        """Yield a (B, h, w, H, C) view of each level."""
        inside = table.view(self.shape)[:, :, _BORDER:, _BORDER:].movedim(1, 3)
        for (h, w), top in zip(self.sizes, self.tops, strict=False):
            yield inside[:, top : top + h, :w]

    def pad(self, value: Tensor) -> Tensor:
        table = value.new_zeros(self.shape).flatten(0, -2)
        parts = value.split([h * w for h, w in self.sizes], dim=1)
        for level, part in zip(self._levels(table), parts, strict=True):
            level.copy_(part.reshape(level.shape))
        return table

    def unpad(self, table: Tensor) -> Tensor:
        return torch.cat([level.flatten(1, 2) for level in self._levels(table)], dim=1)

    def locate(self, locations: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return each top-left corner's index, and the x and y fractions past it: (B, Q, H * K)."""
        x, y = locations.flatten(2, 4).unbind(-1)
        column, right = _split(x, self.widths)
        row, down = _split(y, self.heights)
        return column.add_(row, alpha=self.columns).add_(self.starts[:, None]), right, down


def _split(location: Tensor, size: Tensor) -> tuple[Tensor, Tensor]:
    """Return the whole and fractional parts of a position along a padded axis."""
    position = (location * size).add_(_BORDER - 0.5).clamp_min_(0).clamp_max_(size + _BORDER)
    whole = position.nan_to_num(0).floor_()  # a NaN spreads to the output, but never to an index
    return whole.long(), position.sub_(whole)


def _corner_weights(weights: Tensor, right: Tensor, down: Tensor) -> tuple[Tensor, ...]:
    bottom = weights * down
    top = weights - bottom
    top_right, bottom_right = top * right, bottom * right
    return top.sub_(top_right), top_right, bottom.sub_(bottom_right), bottom_right


def _bags(rows: Tensor, index: Tensor, starts: Tensor, weights: Tensor) -> Tensor:
    """Sum weighted ``rows[index]`` over each run of ``index`` that begins at one of ``starts``."""
    return F.embedding_bag(index, rows, starts, mode='sum', per_sample_weights=weights)


class _Sample(torch.autograd.Function):
    """The op with a hand-written gradient, which keeps nothing but its inputs in between."""

    @staticmethod
    def forward(
        ctx: Any, value: Tensor, sizes: list[list[int]], locations: Tensor, weights: Tensor
    ) -> Tensor:
        batch, queries, heads, levels, points = weights.shape
        ctx.layout = layout = _Table(value, sizes, points)
        ctx.save_for_backward(value, locations, weights)
        table = layout.pad(value.detach())
        output = value.new_zeros(batch, queries, heads * value.size(-1))
        block = max(1, _CPU_BLOCK // max(1, batch) if value.is_cpu else queries)
        for first in range(0, queries, block):
            part = slice(first, first + block)
            index, right, down = layout.locate(locations[:, part])
            shares = _corner_weights(weights[:, part].flatten(2), right, down)
            starts = torch.arange(0, index.numel(), levels * points, device=index.device)
            for step, share in zip(layout.corner_steps, shares, strict=True):
                sums = _bags(table[step:], index.flatten(), starts, share.flatten())
                output[:, part] += sums.view_as(output[:, part])
        return output

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, None, Tensor, Tensor]:
        value, locations, weights = (tensor.detach() for tensor in ctx.saved_tensors)
        layout = ctx.layout
        samples = weights.size(3) * weights.size(4)  # K
        grad = grad_output.reshape(-1, value.size(-1)).contiguous()  # (N, C)
        table = layout.pad(value)
        index, right, down = layout.locate(locations)
        flat_weights = weights.flatten(2)

        dots = _corner_dots(table, layout.corner_steps, index.view(-1, samples), grad)
        a, b, c, d = dots.view(4, *index.shape)
        top, bottom = torch.lerp(a, b, right), torch.lerp(c, d, right)
        grad_weights = torch.lerp(top, bottom, down)
        grad_x = torch.lerp(b - a, d - c, down) * flat_weights * layout.widths
        grad_y = (bottom - top) * flat_weights * layout.heights
        grad_locations = torch.stack([grad_x, grad_y], dim=-1)

        shares = _corner_weights(flat_weights, right, down)
        grad_table = _scatter(
            len(table), layout.corner_steps, index.view(-1, samples), shares, grad
        )
        return (
            layout.unpad(grad_table),
            None,
            grad_locations.view_as(locations),
            grad_weights.view_as(weights),
        )


def _corner_dots(table: Tensor, steps: tuple[int, ...], index: Tensor, grad: Tensor) -> Tensor:
    """Multiply each of (N, K) samples' corners with its sum's (N, C) gradient: (4, N, K)."""
    samples, channels = index.size(1), grad.size(1)
    dots = grad.new_empty(4, *index.shape)
    distances = index.new_tensor(steps)[:, None]
    block = max(1, (_CPU_GATHER if grad.is_cpu else _DEVICE_GATHER) // (4 * samples * channels))
    with torch.autocast(grad.device.type, enabled=False):
        for first in range(0, len(index), block):
            part = slice(first, first + block)
            corners = table.index_select(0, (index[part, None] + distances).flatten())
            products = grad[part, None] @ corners.view(-1, 4 * samples, channels).mT
            dots[:, part] = products.view(-1, 4, samples).transpose(0, 1)
    return dots


def _scatter(
    length: int, steps: tuple[int, ...], index: Tensor, shares: tuple[Tensor, ...], grad: Tensor
) -> Tensor:
    """Add each sum's (N, C) gradient to the corners of its (N, K) samples: (length, C).

    Sorted by corner, the scatter is a gather too, and one sort serves all four corners.
    """
    corners, order = index.flatten().int().sort(stable=True)
    sums = order.div(index.size(1), rounding_mode='trunc')
    rows, counts = corners.unique_consecutive(return_counts=True)  # few, for a decoder
    rows, starts = rows.long(), counts.cumsum(0) - counts
    table = grad.new_zeros(length, grad.size(1))
    for step, share in zip(steps, shares, strict=True):
        ordered = share.flatten().index_select(0, order)
        table[step:].index_add_(0, rows, _bags(grad, sums, starts, ordered))
    return table
