"""Detectors of transformers, without sinks, to compare with."""

from .omdet_turbo import OmDetTurbo

__all__ = ['OmDetTurbo']
