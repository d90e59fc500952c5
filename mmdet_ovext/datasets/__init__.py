"""Base/novel splits, probing sets, image sampling and pipeline steps."""

from .base_novel import BaseNovelDataset
from .probing import ProbingDataset
from .repeat_factor import RepeatFactorSampler
from .transforms import (
    CheckImageSize,
    LoadPicture,
    PackOVInputs,
    SamplePresentPrompt,
    SinkPromptTransform,
)

__all__ = [
    'BaseNovelDataset',
    'CheckImageSize',
    'LoadPicture',
    'PackOVInputs',
    'ProbingDataset',
    'RepeatFactorSampler',
    'SamplePresentPrompt',
    'SinkPromptTransform',
]
