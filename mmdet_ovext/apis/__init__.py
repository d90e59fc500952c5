"""Workflows that build models and touch files."""

from .detect import describe, detect_photos
from .images import read_image
from .inferencer import OVInferencer
from .outputs import refuse_overwriting, write_json
from .scoring import format_scores, score_results

__all__ = [
    'OVInferencer',
    'describe',
    'detect_photos',
    'format_scores',
    'read_image',
    'refuse_overwriting',
    'score_results',
    'write_json',
]
