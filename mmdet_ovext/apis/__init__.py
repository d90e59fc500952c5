"""Workflows that build models and touch files."""

from ..media.images import read_image
from .calibration import calibrate
from .confidence import format_confidence, measure_confidence, save_confidence
from .convert import convert_release
from .detect import describe, detect_photos, run_detection
from .export import export_onnx
from .inference.inferencer import OVInferencer
from .pseudo_labels import pseudo_label
from .scoring import format_scores, score_results
from .split import split_annotations, split_benchmark, split_voc
from .teach import teach
from .watch.command import watch

__all__ = [
    'OVInferencer',
    'calibrate',
    'convert_release',
    'describe',
    'detect_photos',
    'export_onnx',
    'format_confidence',
    'format_scores',
    'measure_confidence',
    'pseudo_label',
    'read_image',
    'run_detection',
    'save_confidence',
    'score_results',
    'split_annotations',
    'split_benchmark',
    'split_voc',
    'teach',
    'watch',
]
