"""3 x 3 convolution of many small maps with a fifth of the multiplications.

This is Winograd's F(7 x 7, 3 x 3) (Lavin and Gray, arXiv 1509.09308), which PyTorch does not use
on a CPU. R maps of side S, with T tiles along a side, lie as (S, S, R, channels): every step is
then one matrix product with a long side.
"""

from functools import cache

import torch
from torch import Tensor

from ...ops.linear import linear_each

TILE, KERNEL = 7, 3  # RN50's maps have sides of 7 and 14
# With infinity. They are near those that amplify rounding least: 47 times, over both axes.
POINTS = (0.25, -0.25, 0.6875, -0.6875, 1.125, -1.125, 2.25, -2.25)
SPAN = TILE + KERNEL - 1


def _evaluation(terms: int) -> Tensor:
    """The matrix that evaluates a polynomial at each point, (SPAN, terms)."""
    finite = torch.tensor(POINTS, dtype=torch.float64)[:, None] ** torch.arange(terms)
    return torch.cat([finite, torch.eye(terms, dtype=torch.float64)[-1:]])


@cache
def _side_transforms(side: int) -> tuple[Tensor, Tensor]:
    """Return the matrices into the tiles, (SPAN * T, S), and back, (S, SPAN * T), with padding."""
    tiles = -(-side // TILE)
    into = torch.zeros(SPAN, tiles, tiles * TILE + 2, dtype=torch.float64)
    back = torch.zeros(tiles * TILE, SPAN, tiles, dtype=torch.float64)
    for tile in range(tiles):
        start = tile * TILE
        into[:, tile, start : start + SPAN] = _evaluation(SPAN).inverse().T
        back[start : start + TILE, :, tile] = _evaluation(TILE).T
    return into[..., 1 : side + 1].flatten(0, 1), back[:side].flatten(1)


def transform_kernel(weight: Tensor) -> Tensor:
    """Turn a convolution's (out, in, 3, 3) weight into (SPAN * SPAN, in, out)."""
    both_axes = torch.kron(_evaluation(KERNEL), _evaluation(KERNEL)).to(weight)
    taps = weight.permute(3, 2, 1, 0)
    return (both_axes @ taps.reshape(KERNEL**2, -1)).unflatten(1, taps.shape[2:])


def convolve(maps: Tensor, kernel: Tensor) -> Tensor:
    """Convolve (S, S, R, in), padded with zeros, by a :func:`transform_kernel`: (S, S, R, out)."""
    side, _, count, channels = maps.shape
    into, back = (matrix.to(maps) for matrix in _side_transforms(side))
    x = _multiply_each(into, maps.flatten(2))  # along the width
    x = _multiply_each(into, x.view(side, SPAN, -1).transpose(0, 1))  # along the height
    x = linear_each(x.view(SPAN**2, -1, channels), kernel.mT)
    x = _multiply_each(back, x.view(SPAN, len(into), -1))  # along the height
    x = _multiply_each(back, x.transpose(0, 1).reshape(side, len(into), -1))
    return x.view(side, side, count, -1)


def _multiply_each(matrix: Tensor, batch: Tensor) -> Tensor:
    return torch.bmm(matrix.expand(len(batch), -1, -1), batch)  # `@` would transpose the batch
