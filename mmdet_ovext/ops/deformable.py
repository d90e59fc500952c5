"""Multi-scale deformable attention (Zhu et al., Deformable DETR, equation 3)."""

from mmcv.ops.multi_scale_deform_attn import multi_scale_deformable_attn_pytorch
from torch import Tensor


def deformable_attention(
    value: Tensor, shapes: Tensor, locations: Tensor, weights: Tensor
) -> Tensor:
    """Sum bilinear samples of ``value``."""
    return multi_scale_deformable_attn_pytorch(value, shapes, locations, weights)
