"""The work of ``ovext pseudo-label``: boxes around the objects that nobody labelled."""

from .pipeline import pseudo_label
from .report import describe_report

__all__ = ['describe_report', 'pseudo_label']
