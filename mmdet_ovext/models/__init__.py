"""Detectors and their parts, one folder per method."""

from . import clip, comparison, ema, f_vlm, grounding, open_world, ov_dquo, owl, tta

__all__ = ['clip', 'comparison', 'ema', 'f_vlm', 'grounding', 'open_world', 'ov_dquo', 'owl', 'tta']
