"""Base/novel splits, probing sets and pipeline steps."""

from .base_novel import BaseNovelDataset
from .probing import ProbingDataset
from .transforms import CheckImageSize, PackOVInputs, SinkPromptTransform

__all__ = [
    'BaseNovelDataset',
    'CheckImageSize',
    'PackOVInputs',
    'ProbingDataset',
    'SinkPromptTransform',
]
