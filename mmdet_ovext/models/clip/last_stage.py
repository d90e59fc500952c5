"""The last stage of CLIP's ResNet, run on each of many boxes of one image.

R boxes, each with S x S bins at the stage's output and twice that side at its input.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from ...ops.linear import linear, runs_on_cpu
from .roi_align import pool_bins, roi_align_factors
from .winograd import convolve, transform_kernel

BOXES_ON_CPU, BOXES_ON_DEVICE = 24, 256  # at a time; larger buffers are paged in anew each time


class LastStage:
    """Gives what ``blocks`` give on each box's RoIAlign, with a third of the arithmetic.

    The two 1 x 1 convolutions that read the stage's input commute with RoIAlign and with average
    pooling, so they run once on the map. Their biases do not, as RoIAlign is zero outside it.

    Args:
        blocks: open_clip's ``layer4``, with its batch norms fused into the convolutions.
        bins: S.
    """

    def __init__(self, blocks: Any, bins: int) -> None:
        self.first, *self.others = blocks
        self.shortcut = self.first.downsample.get_submodule('0')
        self.bins = bins
        self._kernels: dict[nn.Module, Tensor] = {}

    def project(self, c4: Tensor) -> tuple[Tensor, Tensor]:
        """Do the work that all boxes of a map, (channels, H, W), share."""
        main, shortcut = (
            linear(c4.permute(1, 2, 0), conv.weight.flatten(1))
            for conv in (self.first.conv1, self.shortcut)
        )
        return main, shortcut

    def __call__(self, main: Tensor, shortcut: Tensor, boxes: Tensor) -> Iterator[Tensor]:
        """Yield the outputs, (R, width, S, S), for a few ``boxes``, in cells, after another."""
        for part in boxes.split(BOXES_ON_CPU if runs_on_cpu(boxes) else BOXES_ON_DEVICE):
            factors = roi_align_factors(part, main.size(0), main.size(1), 2 * self.bins)
            x = pool_bins(main, *factors).add_(self.first.conv1.bias).relu_()  # (2S, 2S, R, ...)
            x = _halve(_halve(self._spatial(self.first.conv2, x), 0), 1)
            identity = pool_bins(shortcut, *(_halve(factor, 1) for factor in factors))
            x = _pointwise(self.first.conv3, x).add_(identity).add_(self.shortcut.bias).relu_()
            for block in self.others:
                inner = self._spatial(block.conv2, _pointwise(block.conv1, x).relu_())
                x = _pointwise(block.conv3, inner).add_(x).relu_()
            yield x.permute(2, 3, 0, 1)

    def _spatial(self, conv: Any, x: Tensor) -> Tensor:
        """Apply a 3 x 3 convolution and its ReLU."""
        # cuDNN and graph runtimes pick their own method. Winograd needs more digits than bf16 has.
        if not runs_on_cpu(x) or x.dtype != torch.float32:
            return conv(x.permute(2, 3, 0, 1)).relu_().permute(2, 3, 0, 1)
        if conv not in self._kernels:
            self._kernels[conv] = transform_kernel(conv.weight)
        return convolve(x, self._kernels[conv]).add_(conv.bias).relu_()


def _pointwise(conv: Any, x: Tensor) -> Tensor:
    return linear(x, conv.weight.flatten(1), conv.bias)


def _halve(x: Tensor, dim: int) -> Tensor:
    """Average neighbouring pairs along an axis."""
    even, odd = x.unflatten(dim, (-1, 2)).unbind(dim + 1)
    return torch.lerp(even, odd, 0.5)
