"""Class names: their one check, and the files that list them."""

from .names import MAX_CLASSES, MAX_NAME_LENGTH, Classes, category_names, class_names, plain_name

__all__ = [
    'MAX_CLASSES',
    'MAX_NAME_LENGTH',
    'Classes',
    'category_names',
    'class_names',
    'plain_name',
]
