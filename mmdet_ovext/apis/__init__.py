"""Workflows that build models and touch files."""

from .detect import describe, detect_photos
from .images import read_image
from .inferencer import OVInferencer
from .scoring import format_scores, score_results

__all__ = [
    'OVInferencer',
    'describe',
    'detect_photos',
    'format_scores',
    'read_image',
    'score_results',
]
