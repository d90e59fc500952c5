"""Detectors and their parts, one folder per method."""

from . import clip, comparison, ema, grounding, open_world, ov_dquo, owl

__all__ = ['clip', 'comparison', 'ema', 'grounding', 'open_world', 'ov_dquo', 'owl']
