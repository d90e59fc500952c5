"""Deformable attention that is fast without compiled code."""

from .attention_module import FastDeformableAttention, use_fast_deformable_attention
from .deformable import deformable_attention

__all__ = ['FastDeformableAttention', 'deformable_attention', 'use_fast_deformable_attention']
