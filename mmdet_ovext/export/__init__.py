"""Tensor-only graphs of the detectors, for one picture size and one list of names.

Shape letters: P prompts, Q boxes of one prompt, C classes, N detections.
"""

from .graph import DetectorGraph, build_network
from .network import Network
from .program import export_program
from .resize import build_resize

__all__ = ['DetectorGraph', 'Network', 'build_network', 'build_resize', 'export_program']
