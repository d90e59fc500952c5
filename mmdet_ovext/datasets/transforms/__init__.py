"""Pipeline steps."""

from .image_size import CheckImageSize
from .sink_prompt import SinkPromptTransform
from .unknown_boxes import PackOVInputs

__all__ = ['CheckImageSize', 'PackOVInputs', 'SinkPromptTransform']
