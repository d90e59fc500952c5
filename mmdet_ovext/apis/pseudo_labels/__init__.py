"""The work of ``ovext pseudo-label``: boxes around the objects that nobody labelled."""

from .pipeline import pseudo_label

__all__ = ['pseudo_label']
