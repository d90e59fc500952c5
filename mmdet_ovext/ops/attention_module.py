"""mmcv's deformable attention layer, on our op."""

from collections.abc import Callable
from typing import Any

import torch
from mmcv.ops import MultiScaleDeformableAttention
from torch import Tensor, nn

from .blocks import by_rows
from .deformable import NUMBERS_PER_SAMPLE, Sizes, level_sizes, sample_extents, sampler
from .linear import linear


class FastDeformableAttention(MultiScaleDeformableAttention):
    """mmcv's layer, with the same parameters and results, on :func:`deformable_attention`."""

    def forward(
        self,
        query: Tensor,
        key: Tensor | None = None,
        value: Tensor | None = None,
        identity: Tensor | None = None,
        query_pos: Tensor | None = None,
        key_padding_mask: Tensor | None = None,
        reference_points: Tensor | None = None,
        spatial_shapes: Tensor | Sizes | None = None,
        level_start_index: Tensor | None = None,
        **kwargs: Any,
    ) -> Tensor:
        """Attend from each query to points around its reference. The arguments are mmcv's."""
        if reference_points is None or spatial_shapes is None:
            raise ValueError('deformable attention needs reference_points and spatial_shapes')
        value = query if value is None else value
        identity = query if identity is None else identity
        query = query if query_pos is None else query + query_pos
        if not self.batch_first:
            query, value = query.transpose(0, 1), value.transpose(0, 1)

        attend = self.over(value, key_padding_mask, spatial_shapes)
        output = by_rows(attend, query, reference_points, width=self.block_width)
        return identity + self.dropout(output if self.batch_first else output.transpose(0, 1))

    @property
    def block_width(self) -> int:
        """The ``width`` of a query for :func:`by_rows`."""
        return NUMBERS_PER_SAMPLE * self.attention_weights.out_features

    def over(
        self, value: Tensor, padding: Tensor | None, shapes: Tensor | Sizes
    ) -> Callable[[Tensor, Tensor], Tensor]:
        """Prepare (B, S, D) values once, for any number of blocks of queries.

        Returns:
            A function from (B, Q, D) queries and their (B or 1, Q, L, 2 or 4) references to the
            (B, Q, D) update, before its dropout.
        """
        heads, levels, points = self.num_heads, self.num_levels, self.num_points
        projected = self.value_proj(value)
        if padding is not None:
            projected = projected.masked_fill(padding[..., None], 0)
        sizes = level_sizes(shapes)
        sample = sampler(projected.unflatten(-1, (heads, -1)), sizes, points)
        extents = sample_extents(sizes, points, value.device)
        # All x come out ahead of all y: an innermost axis of two numbers would not vectorise.
        weight = self.sampling_offsets.weight.unflatten(0, (-1, 2)).transpose(0, 1).flatten(0, 1)
        bias = self.sampling_offsets.bias.view(-1, 2).T.flatten()

        def attend(query: Tensor, references: Tensor) -> Tensor:
            offsets = linear(query, weight, bias).unflatten(-1, (2, heads, -1))
            locations = _locations(references, offsets, extents, points)
            weights = self.attention_weights(query).unflatten(-1, (heads, -1)).softmax(-1)
            return self.output_proj(
                sample(
                    locations.unflatten(-1, (levels, points)).movedim(2, -1),
                    weights.unflatten(-1, (levels, points)),
                )
            )

        return attend


def _locations(references: Tensor, offsets: Tensor, extents: Tensor, points: int) -> Tensor:
    """Move (B, Q, L, 2 or 4) references by (B, Q, 2, H, L * P) offsets.

    An offset from a point is in pixels of its level; one from a cxcywh box, in shares of the box.
    """
    if references.size(-1) not in (2, 4):
        raise ValueError(f'reference_points must end in 2 or 4 numbers, not {references.size(-1)}')
    offsets = offsets.to(references.dtype)  # autocast's half precision is too coarse for positions
    levels = offsets.size(-1) // points
    spread = references.mT[:, :, :, None, :, None].expand(-1, -1, -1, -1, levels, points).flatten(4)
    if references.size(-1) == 2:
        return torch.addcdiv(spread, offsets, extents[:, None].to(offsets))
    return torch.addcmul(spread[:, :, :2], offsets, spread[:, :, 2:] / (2 * points))


def use_fast_deformable_attention(module: nn.Module) -> None:
    """Turn every stock deformable attention layer below ``module`` into ours, in place."""
    for layer in module.modules():
        if type(layer) is MultiScaleDeformableAttention:
            layer.__class__ = FastDeformableAttention
