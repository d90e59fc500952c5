"""Multi-scale deformable attention (Zhu et al., Deformable DETR, equation 3).

B images, Q queries, S tokens, H heads of width C, L levels, P points. N = B * Q * H sums of
K = L * P samples each.

All maps go into one table, with a border of zeros and a common row length. A sample's four
corners are then at fixed distances from its top-left one, none needs a bounds check, and each
weighted sum is one ``embedding_bag``, which never materialises the samples.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial, reduce
from itertools import accumulate
from typing import Any

import torch
import torch.nn.functional as F
from mmcv.ops.multi_scale_deform_attn import multi_scale_deformable_attn_pytorch
from torch import Tensor

from .blocks import by_rows
from .tracing import is_tracing

Sizes = tuple[tuple[int, int], ...]  # each level's height and width

NUMBERS_PER_SAMPLE = 16  # positions, indices and weights that are held while sampling
_CPU_GATHER, _DEVICE_GATHER = 2**19, 2**26  # numbers gathered at a time for the gradient
_BORDER = 2  # zeros on each side: a sample clamped into them has neither value nor slope
_INSIDE = slice(_BORDER, -_BORDER)


def deformable_attention(
    value: Tensor, shapes: Tensor, locations: Tensor, weights: Tensor
) -> Tensor:
    """Sum bilinear samples of ``value``, which is zero outside its maps.

    Half-precision inputs are sampled in fp32, under autocast too. With ``OVEXT_TRITON=1`` in the
    environment, a Triton kernel does the work on a GPU.

    Args:
        value: (B, S, H, C), the levels' maps flattened one after another.
        shapes: (L, 2), each level's height and width. On the CPU, it makes no GPU wait.
        locations: (B, Q, H, L, P, 2), x and y, from 0 to 1 across a map.
        weights: (B, Q, H, L, P).

    Returns:
        (B, Q, H * C), in the dtype of ``value``.
    """
    return sampler(value, level_sizes(shapes), weights.size(-1))(locations, weights)


def level_sizes(shapes: Tensor | Sizes) -> Sizes:
    return tuple(map(tuple, shapes.tolist())) if isinstance(shapes, Tensor) else shapes


def map_sizes(maps: Iterable[Tensor]) -> Sizes:
    """Return the sizes of (B, C, H, W) maps, to use in place of mmdet's ``spatial_shapes``.

    Every layer reads them. From a tensor, that makes a GPU wait, and is impossible in a graph.
    """
    return tuple((int(x.size(2)), int(x.size(3))) for x in maps)


def sampler(value: Tensor, sizes: Sizes, points: int) -> Callable[[Tensor, Tensor], Tensor]:
    """Return :func:`deformable_attention` on ``value``, as a function of locations and weights."""
    if sum(h * w for h, w in sizes) != value.size(1):
        raise ValueError(f'levels of sizes {list(sizes)} do not make {value.size(1)} tokens')
    given, dtype = value.dtype, torch.promote_types(value.dtype, torch.float32)
    if is_tracing():  # a trace cannot hold a Python function; mmcv's uses grid_sample
        sample = partial(multi_scale_deformable_attn_pytorch, value.to(dtype), sizes)
    elif wants_triton(value):
        from .deformable_triton import TritonSample  # Triton is optional

        firsts = accumulate((h * w for h, w in sizes), initial=0)
        levels = tuple((h, w, first) for (h, w), first in zip(sizes, firsts, strict=False))
        sample = partial(TritonSample.apply, value, constant(levels, value.device))
    else:
        layout = _Table(value, sizes, points)
        # Without a gradient, nothing but the table needs to outlive this call.
        source = value if value.requires_grad else None
        sample = partial(_Sample.apply, source, layout, layout.pad(value.detach(), dtype))
    return lambda locations, weights: sample(locations.to(dtype), weights.to(dtype)).to(given)


def wants_triton(value: Tensor) -> bool:
    """Say whether the Triton kernel would sample this tensor."""
    can_run = value.is_cuda or os.environ.get('TRITON_INTERPRET') == '1'
    return can_run and os.environ.get('OVEXT_TRITON') == '1'


@lru_cache(maxsize=64)
def constant(rows: tuple[tuple[int, ...], ...], device: torch.device) -> Tensor:
    """Return a remembered tensor, since a GPU waits while one is copied to it."""
    with torch.inference_mode(False):  # it may serve training later
        return torch.tensor(rows, device=device)


def sample_extents(sizes: Sizes, points: int, device: torch.device) -> Tensor:
    """Return (2, K): the width and the height of each sample's level."""
    rows = tuple(tuple(size[axis] for size in sizes for _ in range(points)) for axis in (1, 0))
    return torch.tensor(rows, device=device) if is_tracing() else constant(rows, device)


class _Table:
    """The layout of the padded maps, as (B, H, rows, columns, C) or flat."""

    def __init__(self, value: Tensor, sizes: Sizes, points: int) -> None:
        batch, _, heads, channels = value.shape
        self.sizes = sizes
        self.columns = max(w for _, w in sizes) + 2 * _BORDER
        self.tops = (0, *accumulate(h + 2 * _BORDER for h, _ in sizes))
        self.shape = (batch, heads, self.tops[-1], self.columns, channels)
        self.corner_steps = (0, 1, self.columns, self.columns + 1)

        # Constants are spelled out per head and sample: short broadcast axes do not vectorise.
        extents = sample_extents(sizes, points, value.device)
        self.widths, self.heights = extents.repeat(1, heads).float()  # (H * K,) each
        tops = constant((self.tops[:-1],), value.device).repeat_interleave(points, 1)
        maps = torch.arange(batch * heads, device=value.device).view(batch, heads, 1)
        self.starts = ((maps * self.tops[-1] + tops) * self.columns).flatten(1)

    def _frames(self, table: Tensor) -> Iterator[Tensor]:
        """Yield a (B, rows, columns, H, C) view of each level with its border."""
        maps = table.view(self.shape).movedim(1, 3)
        for (h, w), top in zip(self.sizes, self.tops, strict=False):
            yield maps[:, top : top + h + 2 * _BORDER, : w + 2 * _BORDER]

    def pad(self, value: Tensor, dtype: torch.dtype) -> Tensor:
        """Make the table. What lies beside the narrower levels is never read, so never written."""
        table = value.new_empty(self.shape, dtype=dtype).flatten(0, -2)
        parts = value.split([h * w for h, w in self.sizes], dim=1)
        for frame, part, size in zip(self._frames(table), parts, self.sizes, strict=True):
            for edge in (slice(_BORDER), slice(-_BORDER, None)):
                frame[:, edge].zero_()
                frame[:, :, edge].zero_()
            frame[:, _INSIDE, _INSIDE] = part.unflatten(1, size)
        return table

    def unpad(self, table: Tensor) -> Tensor:
        levels = [frame[:, _INSIDE, _INSIDE].flatten(1, 2) for frame in self._frames(table)]
        return torch.cat(levels, dim=1)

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
    """The op with a hand-written gradient, which keeps nothing but the table and the samples.

    ``value`` is there only to receive its gradient.
    """

    @staticmethod
    def forward(
        ctx: Any,
        value: Tensor | None,
        layout: _Table,
        table: Tensor,
        locations: Tensor,
        weights: Tensor,
    ) -> Tensor:
        heads, samples = weights.size(2), weights.size(3) * weights.size(4)
        ctx.layout = layout
        ctx.save_for_backward(table, locations, weights)

        def add_up(locations: Tensor, weights: Tensor) -> Tensor:
            index, right, down = layout.locate(locations)
            shares = _corner_weights(weights.flatten(2), right, down)
            starts = torch.arange(0, index.numel(), samples, device=index.device)
            sums = (
                _bags(table[step:], index.flatten(), starts, share.flatten())
                for step, share in zip(layout.corner_steps, shares, strict=True)
            )
            return reduce(Tensor.add_, sums).view(*weights.shape[:2], heads * table.size(1))

        return by_rows(add_up, locations, weights, width=NUMBERS_PER_SAMPLE * heads * samples)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        table, locations, weights = (tensor.detach() for tensor in ctx.saved_tensors)
        layout = ctx.layout
        samples = weights.size(3) * weights.size(4)  # K
        grad = grad_output.reshape(-1, table.size(1)).contiguous()  # (N, C)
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
            layout.unpad(grad_table) if ctx.needs_input_grad[0] else None,
            None,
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
