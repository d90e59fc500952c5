"""The 8-bit resizes of Pillow and OpenCV in a graph, bit for bit.

One grey level in a few pixels can change which queries a DETR selects, so an approximate resize
would give other boxes. The modules map (H, W, 3) uint8 to (H', W', 3) whole numbers.
"""

import numpy as np
import torch
import torch.nn.functional as F
from mmcv.image.geometric import pillow_interp_codes
from PIL import Image
from torch import Tensor, nn

Size = tuple[int, int]  # height, width

_HALF = 2**11  # Pillow's weights have 22 fractional bits, and OpenCV's 11
_BLOCK = 32  # outputs that share one matrix product
_IMPULSES = 512  # resized at a time


def build_resize(source: Size, target: Size, backend: str, interpolation: str) -> nn.Module:
    """Return the module that does what ``mmcv.imresize`` does.

    Raises:
        ValueError: For an interpolation of OpenCV other than bilinear.
    """
    if backend == 'pillow':
        return PillowResize(source, target, pillow_interp_codes[interpolation])
    if interpolation == 'bilinear':
        return OpenCVBilinear(source, target)
    raise ValueError(
        f"OpenCV's {interpolation} resize cannot be exported: give the pipeline's Resize "
        "backend='pillow' or interpolation='bilinear'"
    )


class PillowResize(nn.Module):
    """Any filter of Pillow: one pass along each axis, with rounding to 8 bits after each."""

    def __init__(self, source: Size, target: Size, resample: int) -> None:
        super().__init__()
        self.vertical, self.horizontal = (
            nn.Identity() if old == new else _PillowPass(_pillow_weights(old, new, resample))
            for old, new in zip(source, target, strict=True)
        )
        # The order of the passes changes the rounding. It depends on the sizes and on the version.
        noise = Image.fromarray(np.random.default_rng(0).integers(256, size=source, dtype=np.uint8))
        narrowed = noise.resize((target[1], source[0]), resample)
        results = [image.resize(target[::-1], resample) for image in (noise, narrowed)]
        self.vertical_first = results[0] != results[1]

    def forward(self, image: Tensor) -> Tensor:
        if self.vertical_first:
            image = self.vertical(image)
        image = self.horizontal(image.transpose(0, 1)).transpose(0, 1)
        return image if self.vertical_first else self.vertical(image)


def _pillow_weights(old: int, new: int, resample: int) -> Tensor:
    """Return Pillow's (new, old) fixed-point weights, as its response to impulses."""
    responses = []
    for first in range(0, old, _IMPULSES):
        impulses = np.eye(min(_IMPULSES, old - first), old, first, np.int32) * _HALF**2
        responses.append(Image.fromarray(impulses).resize((new, len(impulses)), resample))
    return torch.from_numpy(np.concatenate([np.asarray(x) for x in responses])).T


class _PillowPass(nn.Module):
    """Applies a banded matrix along the first axis, block by block.

    Each weight is split into two 11-bit halves, whose sums are exact in fp32.
    """

    sources: Tensor  # (blocks, span)
    high: Tensor  # (blocks, _BLOCK, span)
    low: Tensor

    def __init__(self, weights: Tensor) -> None:
        super().__init__()
        self.length, old = weights.shape
        blocks = F.pad(weights, (0, 0, 0, -self.length % _BLOCK)).unflatten(0, (-1, _BLOCK))
        used = [torch.where(block.any(dim=0))[0].tolist() for block in blocks]
        span = max(columns[-1] + 1 - columns[0] for columns in used)
        starts = torch.tensor([min(columns[0], old - span) for columns in used])
        self.register_buffer('sources', starts[:, None] + torch.arange(span))
        bands = blocks.take_along_dim(self.sources[:, None], dim=2) / _HALF
        self.register_buffer('high', bands.round())
        self.register_buffer('low', bands - self.high)

    def forward(self, image: Tensor) -> Tensor:
        rows = image.flatten(1).index_select(0, self.sources.flatten()).float()
        rows = rows.unflatten(0, self.sources.shape)
        sums = (self.high @ rows + (self.low @ rows).floor()).flatten(0, 1)[: self.length]
        return (sums / _HALF + 0.5).floor().clamp(0, 255).unflatten(1, image.shape[1:])


class OpenCVBilinear(nn.Module):
    """``cv2.INTER_LINEAR``, with its fixed-point weights and its truncations."""

    def __init__(self, source: Size, target: Size) -> None:
        super().__init__()
        self.rows = _bilinear_taps(source[0], target[0], merge_edges=False)
        self.columns = _bilinear_taps(source[1], target[1], merge_edges=True)

    def forward(self, image: Tensor) -> Tensor:
        left, right = (image.index_select(1, x).int() * w[:, None] for x, w in self.columns)
        sums = (left + right) // 2**4
        top, bottom = (sums.index_select(0, y) * w[:, None, None] // 2**16 for y, w in self.rows)
        return (top + bottom + 2) // 4


def _bilinear_taps(old: int, new: int, *, merge_edges: bool) -> list[tuple[Tensor, Tensor]]:
    """Return the (new,) indices and weights of each output's two neighbours."""
    centres = ((torch.arange(new, dtype=torch.float64) + 0.5) * (1 / (new / old)) - 0.5).float()
    centres = centres.clamp(0, old - 1) if merge_edges else centres
    first = centres.floor()
    taps = (first, 1 - (centres - first)), (first + 1, centres - first)
    return [(x.clamp(0, old - 1).long(), (share * _HALF).round().int()) for x, share in taps]
