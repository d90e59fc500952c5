"""Pictures of results."""

from .boxes import draw_detections
from .prompt_hook import PromptVisualizationHook

__all__ = ['PromptVisualizationHook', 'draw_detections']
