"""Operations and drop-in layers that are fast without compiled code."""

from .attention_module import FastDeformableAttention, use_fast_deformable_attention
from .deformable import deformable_attention
from .layers import use_fast_layers

__all__ = [
    'FastDeformableAttention',
    'deformable_attention',
    'use_fast_deformable_attention',
    'use_fast_layers',
]
