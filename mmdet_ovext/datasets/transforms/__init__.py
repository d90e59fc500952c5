"""Pipeline steps."""

from .image_size import CheckImageSize
from .loading import LoadPicture
from .present_prompt import SamplePresentPrompt
from .sink_prompt import SinkPromptTransform
from .unknown_boxes import PackOVInputs

__all__ = [
    'CheckImageSize',
    'LoadPicture',
    'PackOVInputs',
    'SamplePresentPrompt',
    'SinkPromptTransform',
]
