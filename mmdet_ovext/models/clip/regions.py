"""CLIP embeddings of image regions, from a ResNet's feature maps.

R regions, N = H x W cells of a map, S x S bins of the attention pool, M heads of width E.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from ...ops.linear import linear
from .last_stage import LastStage
from .roi_align import roi_align_weights

REGIONS_PER_BATCH = 256


class Regions(Protocol):
    """Embeds boxes of a batch of images whose feature maps are known.

    Boxes are xyxy as fractions of the unpadded image, (B, R, 4). Embeddings are fp32 unit
    vectors, (B, R, D).
    """

    def coarse(self, boxes: Tensor) -> Tensor:
        """Embed thousands of boxes cheaply."""

    def fine(self, boxes: Tensor) -> Tensor:
        """Embed boxes as well as this backbone can."""


def to_cells(boxes: Tensor, extents: Tensor, feature: Tensor) -> Tensor:
    """Scale by the count of unpadded cells, not by a stride, as OV-DQUO's release does."""
    size = extents.new_tensor([feature.size(3), feature.size(2)])
    cells = (extents * size - 1e-6).ceil().float().to(boxes.device)
    # RoIAlign would turn a NaN into an index. Callers still see it in their boxes.
    return boxes.detach().float().nan_to_num() * cells.repeat(1, 2)[:, None]


def project_positions(pool: Any, table: Tensor) -> list[Tensor]:
    """Turn a position table, (1 + S * S, width), into terms of the query, keys and values."""
    parts = (pool.q_proj, table[:1]), (pool.k_proj, table[1:]), (pool.v_proj, table[1:])
    return [linear(rows, p.weight).unflatten(-1, (pool.num_heads, -1)) for p, rows in parts]


@torch.no_grad()
def project_cells(pool: Any, c5: Tensor) -> dict[str, Tensor]:
    """Turn a map into the pool's ``q``, ``k`` and ``v``, each (B, N, width), less positions."""
    cells = c5.flatten(2).mT
    return {name: getattr(pool, f'{name}_proj')(cells) for name in 'qkv'}


def attention_pool(pool: Any, table: Tensor, maps: Tensor) -> Tensor:
    """Compute what ``pool`` does for (R, width, S, S) maps, without projecting each token.

    Only the mean token asks, so the key matrix is folded into its query and the value matrix is
    applied after the averaging. The key bias shifts all logits alike, and drops out.
    """
    cells = maps.flatten(2).mT
    tokens = torch.cat([cells.mean(dim=1, keepdim=True), cells], dim=1) + table
    keys, values = (p.weight.unflatten(0, (pool.num_heads, -1)) for p in (pool.k_proj, pool.v_proj))
    query = pool.q_proj(tokens[:, 0]).unflatten(-1, keys.shape[:2]) * keys.size(1) ** -0.5
    attention = (torch.einsum('rme,mew->rmw', query, keys) @ tokens.mT).softmax(dim=-1)
    pooled = torch.einsum('rmw,mew->rme', attention @ tokens, values)
    return pool.c_proj(pooled.flatten(1) + pool.v_proj.bias)


@dataclass(eq=False)
class ResNetRegions:
    """The :class:`Regions` of a ResNet.

    Args:
        stage: Its last stage.
        pool: Its attention pool.
        table: The positions for that.
        positions: :func:`project_positions` of them. Only they can get a gradient, in ``coarse``.
        c4: The output of its third stage.
        c5: The output of its fourth stage.
        cells: :func:`project_cells` of that.
        extents: The share of the padded width and height that each image covers, (B, 2).
    """

    stage: LastStage
    pool: Any
    table: Tensor
    positions: list[Tensor]
    c4: Tensor
    c5: Tensor
    cells: dict[str, Tensor]
    extents: Tensor

    def coarse(self, boxes: Tensor) -> Tensor:
        """Attention-pool each box's part of C5: cheap, since no convolution runs per box."""
        pooled = [
            torch.cat([self._attend(image, part) for part in rois.split(REGIONS_PER_BATCH)])
            for image, rois in enumerate(to_cells(boxes, self.extents, self.c5))
        ]
        return F.normalize(self.pool.c_proj(torch.stack(pooled)).float(), dim=-1)

    @torch.no_grad()
    def fine(self, boxes: Tensor) -> Tensor:
        """Run each box's part of C4 through the last stage and the pool, as if it were an image."""
        cells = to_cells(boxes, self.extents, self.c4)
        pooled = [
            attention_pool(self.pool, self.table, maps)
            for projected, rois in zip(self._projected, cells, strict=True)
            for maps in self.stage(*projected, rois)
        ]
        return F.normalize(torch.cat(pooled).float(), dim=-1).unflatten(0, boxes.shape[:2])

    @cached_property
    def _projected(self) -> list[tuple[Tensor, Tensor]]:
        return [self.stage.project(c4) for c4 in self.c4]

    def _attend(self, image: int, rois: Tensor) -> Tensor:
        """Pool with the mean bin as query and the bins alone as keys.

        Keys and values are never resampled per box. The logits are, and then the attention is
        spread back over the map: the same sums in an order that touches far less memory.
        """
        heads = self.pool.num_heads
        q, k, v = (self.cells[x][image].unflatten(-1, (heads, -1)) for x in 'qkv')  # (N, M, E)
        height, width = self.c5.shape[2:]
        q_pos, k_pos, v_pos = self.positions
        weights = roi_align_weights(rois, height, width, self.stage.bins)  # (R, S * S, N)

        query = linear(weights.mean(dim=1), q.flatten(1).T).unflatten(1, (heads, -1))
        query = (query + q_pos) * q.size(-1) ** -0.5
        logits = torch.einsum('rme,nme->rmn', query, k).contiguous() @ weights.mT
        attention = (logits + torch.einsum('rme,sme->rms', query, k_pos)).softmax(dim=-1)
        pooled = torch.einsum('rmn,nme->rme', attention @ weights, v)
        return (pooled + torch.einsum('rms,sme->rme', attention, v_pos)).flatten(1)
