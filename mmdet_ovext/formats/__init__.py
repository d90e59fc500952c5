"""Readers and writers of the files that users bring. Errors name the file and the cause."""

from .annotations import (
    ImageId,
    Prompt,
    is_lvis,
    read_annotations,
    restrict_classes,
    select_classes,
)
from .probe_set import ProbeSet, ProbeSource, read_ground_truth, read_probe_set
from .probes import Probe, list_probes, require_negative_prompt
from .pseudo_labels import read_pseudo_labels
from .records import FilePath, read_json
from .results import Answer, read_results, split_answers, write_results
from .splits import split_classes
from .voc import read_voc, voc_folder

__all__ = [
    'Answer',
    'FilePath',
    'ImageId',
    'Probe',
    'ProbeSet',
    'ProbeSource',
    'Prompt',
    'is_lvis',
    'list_probes',
    'read_annotations',
    'read_ground_truth',
    'read_json',
    'read_probe_set',
    'read_pseudo_labels',
    'read_results',
    'read_voc',
    'require_negative_prompt',
    'restrict_classes',
    'select_classes',
    'split_answers',
    'split_classes',
    'voc_folder',
    'write_results',
]
