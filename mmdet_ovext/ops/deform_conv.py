"""Modulated deformable convolution (Zhu et al., Deformable ConvNets v2, equation 1).

B images of C channels, O output channels, K kernel taps, M = B * height * width output positions.

With channels last, a bilinear sample is a weighted sum of four rows of the image, which is what
``embedding_bag`` computes. The samples of a block of positions are then one matrix product away
from the output, and the K-fold copy of the whole image is never made.
"""

from collections.abc import Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from .blocks import by_rows
from .linear import linear


def deform_conv(
    images: Sequence[Tensor],
    offsets: Sequence[Tensor],
    masks: Sequence[Tensor],
    weight: Tensor,
    bias: Tensor | None,
    *,
    stride: int,
    padding: int,
) -> list[Tensor]:
    """Apply mmcv's ``ModulatedDeformConv2d``, without groups or dilation, to a pyramid's levels.

    Sampling is in fp32, under autocast too. Nothing waits for the device.

    Args:
        images: Each (B, C, height, width), best with channels last in memory.
        offsets: For each image, (B, 2 * K, ...): the y and x shift of each tap, in pixels.
        masks: For each image, (B, K, ...): the factor of each tap. Like the offsets, these may
            be larger than the output: see :func:`leading_values`.
        weight: Shape (O, C, side, side).
        bias: Shape (O,).
        stride: Step between output positions.
        padding: Zeros on each side.

    Returns:
        Each (B, O, output height, output width), with channels last in memory.
    """
    side = weight.size(2)
    kernel = weight.permute(0, 2, 3, 1).flatten(1)  # (O, K * C)
    outputs = []
    for image, offset, mask in zip(images, offsets, masks, strict=True):
        height, width = ((size + 2 * padding - side) // stride + 1 for size in image.shape[2:])
        offset, mask = (leading_values(x, height, width).float() for x in (offset, mask))
        corners, shares = _corners(image, offset, mask, side, stride, padding)
        rows = image.permute(0, 2, 3, 1).flatten(0, 2).float().contiguous()
        convolve = partial(_convolve, rows, kernel, bias)
        # The product packs a copy of the samples.
        output = by_rows(convolve, corners[None], shares[None], width=2 * kernel.size(1))
        outputs.append(output.view(len(image), height, width, -1).permute(0, 3, 1, 2))
    return outputs


def leading_values(maps: Tensor, height: int, width: int) -> Tensor:
    """Read (B, channels, ...) offsets or masks as compiled mmcv does for an output of this size.

    GLIP passes those of a larger pyramid level. mmcv takes each image's first values as if they
    had the output's shape, and GLIP's weights were trained that way.
    """
    count = maps.size(1) * height * width
    return maps.flatten(1)[:, :count].unflatten(1, (-1, height, width))


def _convolve(
    rows: Tensor, kernel: Tensor, bias: Tensor | None, corners: Tensor, shares: Tensor
) -> Tensor:
    """Return the (1, n, O) outputs for (1, n, K * 4) corners among the (pixels, C) ``rows``."""
    samples = F.embedding_bag(
        corners.view(-1, 4), rows, per_sample_weights=shares.view(-1, 4), mode='sum'
    )
    return linear(samples.view(1, -1, kernel.size(1)), kernel, bias).float()


def _corners(
    image: Tensor, offset: Tensor, mask: Tensor, side: int, stride: int, padding: int
) -> tuple[Tensor, Tensor]:
    """Return the pixel index and the weight of each sample's four corners: (M, K * 4) each."""
    batch, _, height, width = image.shape
    taps, ys, xs, images = (
        torch.arange(size, device=image.device) for size in (*mask.shape[1:], batch)
    )
    top, left = (taps // side - padding)[:, None, None], (taps % side - padding)[:, None, None]
    rows, row_shares = _neighbours(offset[:, 0::2] + (top + stride * ys[:, None]), height)
    columns, column_shares = _neighbours(offset[:, 1::2] + (left + stride * xs), width)
    rows = (rows + height * images[:, None, None, None]) * width
    corners, shares = rows[:, None] + columns, (row_shares * mask)[:, None] * column_shares
    # The short axes go last only now: they would not vectorise.
    corners, shares = (x.permute(2, 4, 5, 3, 0, 1).flatten(3) for x in (corners, shares))
    return corners.flatten(0, 2), shares.flatten(0, 2)


def _neighbours(position: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Return the pixels on both sides of each position, and their shares, which are 0 outside."""
    before = position.floor()
    pixels = torch.stack([before, before + 1])
    inside = pixels.nan_to_num(0).clamp(0, size - 1)  # a NaN spreads, but never to an index
    return inside.long(), (1 - (position - pixels).abs()) * (inside == pixels)
