"""Readers and writers of the files that users bring. Errors name the file and the cause."""

from .annotations import ImageId, is_lvis, read_annotations, select_classes
from .probes import Probe, list_probes, require_negative_prompt
from .records import FilePath, read_json
from .results import Answer, read_results, write_results

__all__ = [
    'Answer',
    'FilePath',
    'ImageId',
    'Probe',
    'is_lvis',
    'list_probes',
    'read_annotations',
    'read_json',
    'read_results',
    'require_negative_prompt',
    'select_classes',
    'write_results',
]
