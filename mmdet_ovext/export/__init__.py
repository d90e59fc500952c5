"""Tensor-only graphs of the detectors, for one picture size and one list of names.

Shape letters: P prompts, Q boxes of one prompt, C classes, N detections.
"""

import os

from .graph import DetectorGraph, build_network
from .network import Network
from .program import export_program
from .resize import build_resize

os.environ['ORT_DISABLE_TELEMETRY'] = '1'  # ONNX Runtime reads it once, as it starts

__all__ = ['DetectorGraph', 'Network', 'build_network', 'build_resize', 'export_program']
