"""Pictures of results."""

from .boxes import draw_detections

__all__ = ['draw_detections']
