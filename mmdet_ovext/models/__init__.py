"""Detectors and their parts, one folder per method."""

from . import clip, ema, grounding, open_world, ov_dquo

__all__ = ['clip', 'ema', 'grounding', 'open_world', 'ov_dquo']
