"""Readers and writers of the files that users bring. Errors name the file and the cause."""

from .annotations import ImageId, is_lvis, read_annotations, restrict_classes, select_classes
from .outputs import atomic_write, refuse_overwriting, replace_pictures, write_json
from .probes import Probe, list_probes, require_negative_prompt
from .pseudo_labels import read_pseudo_labels
from .records import FilePath, read_json
from .results import Answer, read_results, write_results
from .splits import split_classes
from .voc import read_voc, voc_folder

__all__ = [
    'Answer',
    'FilePath',
    'ImageId',
    'Probe',
    'atomic_write',
    'is_lvis',
    'list_probes',
    'read_annotations',
    'read_json',
    'read_pseudo_labels',
    'read_results',
    'read_voc',
    'refuse_overwriting',
    'replace_pictures',
    'require_negative_prompt',
    'restrict_classes',
    'select_classes',
    'split_classes',
    'voc_folder',
    'write_json',
    'write_results',
]
