"""Detectors and their parts, one folder per method."""

from . import clip, grounding, ov_dquo

__all__ = ['clip', 'grounding', 'ov_dquo']
