"""Detectors of transformers, without sinks, to compare with.

Shape letters: Q queries, C classes.
"""

from .omdet_turbo import OmDetTurbo
from .owlv2 import OWLv2

__all__ = ['OWLv2', 'OmDetTurbo']
