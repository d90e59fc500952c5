"""mmcv's deformable attention layer, on our op."""

from typing import Any

from mmcv.ops import MultiScaleDeformableAttention
from torch import Tensor, nn

from .deformable import deformable_attention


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
        spatial_shapes: Tensor | None = None,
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

        projected = self.value_proj(value)  # (B, S, D)
        if key_padding_mask is not None:
            projected = projected.masked_fill(key_padding_mask[..., None], 0)
        heads, levels, points = self.num_heads, self.num_levels, self.num_points
        offsets = self.sampling_offsets(query).unflatten(-1, (heads, levels, points, 2))
        weights = self.attention_weights(query).unflatten(-1, (heads, -1)).softmax(-1)
        output = deformable_attention(
            projected.unflatten(-1, (heads, -1)),
            spatial_shapes,
            _locations(reference_points, offsets, spatial_shapes),
            weights.unflatten(-1, (levels, points)),
        )
        output = self.output_proj(output)
        return identity + self.dropout(output if self.batch_first else output.transpose(0, 1))


def _locations(references: Tensor, offsets: Tensor, shapes: Tensor) -> Tensor:
    """Move (B, Q, L, 2 or 4) references by (B, Q, H, L, P, 2) offsets.

    An offset from a point is in pixels of its level; one from a cxcywh box, in shares of the box.
    """
    references = references[:, :, None, :, None]  # (B, Q, 1, L, 1, 2 or 4)
    offsets = offsets.to(references.dtype)  # autocast's half precision is too coarse for positions
    if references.size(-1) == 2:
        return references + offsets / shapes.flip(-1)[:, None]
    if references.size(-1) == 4:
        return references[..., :2] + offsets * (references[..., 2:] / (2 * offsets.size(-2)))
    raise ValueError(f'reference_points must end in 2 or 4 numbers, not {references.size(-1)}')


def use_fast_deformable_attention(module: nn.Module) -> None:
    """Turn every stock deformable attention layer below ``module`` into ours, in place."""
    for layer in module.modules():
        if type(layer) is MultiScaleDeformableAttention:
            layer.__class__ = FastDeformableAttention
