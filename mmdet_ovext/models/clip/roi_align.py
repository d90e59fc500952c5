"""Aligned RoIAlign as the linear map that it is, for R boxes, S x S bins and N = H x W cells."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import roi_align

from ...ops.tracing import is_tracing


def roi_align_factors(boxes: Tensor, height: int, width: int, bins: int) -> tuple[Tensor, Tensor]:
    """Return each bin's weights of the rows, (R, S, H), and of the columns, (R, S, W)."""

    def along(edges: Tensor, cells: int) -> Tensor:
        # RoIAlign is separable, and its response to an identity map is one factor.
        identity = torch.eye(cells, device=edges.device).view(1, cells, cells, 1)
        start, end = edges.unbind(dim=1)
        spans = torch.stack([torch.zeros_like(start), start, torch.ones_like(end), end], dim=1)
        return roi_align(identity, [spans], (bins, 1), aligned=True)[..., 0].mT

    return along(boxes[:, 1::2], height), along(boxes[:, 0::2], width)


def roi_align_weights(boxes: Tensor, height: int, width: int, bins: int) -> Tensor:
    """Write RoIAlign as a matrix: (R, S * S, N)."""
    rows, columns = (x.contiguous() for x in roi_align_factors(boxes, height, width, bins))
    weights = rows[:, :, None, :, None] * columns[:, None, :, None, :]
    return weights.reshape(len(boxes), bins * bins, height * width)


def pool_bins(cells: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Apply :func:`roi_align_factors` to a map, (H, W, channels), giving (S, S, R, channels).

    Each bin sums only the cells that it touches, with all channels of a cell at once.
    """
    if is_tracing():  # their number depends on the boxes
        return torch.einsum('rtw,rswc->strc', columns, torch.einsum('rsh,hwc->rswc', rows, cells))
    (down, y), (across, x) = (_touched(factor.transpose(0, 1)) for factor in (rows, columns))
    weights = down[:, None, :, :, None] * across[None, :, :, None, :]  # (S, S, R, rows, columns)
    index = y[:, None, :, :, None] * cells.size(1) + x[None, :, :, None, :]
    used = weights != 0
    counts = used.sum(dim=(3, 4)).flatten()
    sums = F.embedding_bag(
        index[used],
        cells.flatten(0, 1).float(),
        counts.cumsum(0) - counts,
        mode='sum',
        per_sample_weights=weights[used],
    )
    return sums.unflatten(0, weights.shape[:3]).to(cells.dtype)


def _touched(factor: Tensor) -> tuple[Tensor, Tensor]:
    """Return the weights that are not zero, and their places, padded to the most of any bin."""
    return factor.topk(max(1, int(factor.count_nonzero(dim=-1).max())), dim=-1)
