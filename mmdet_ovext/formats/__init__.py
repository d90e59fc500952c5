"""Readers and writers of the files that users bring. Errors name the file and the cause."""

from .annotations import (
    ImageId,
    Prompt,
    find_photos,
    is_lvis,
    only_images,
    only_subset,
    read_annotations,
    read_voc,
    restrict_classes,
    select_classes,
    share_classes,
    voc_folder,
    with_local_names,
)
from .probe_set import ProbeSet, ProbeSource, read_probe_set
from .probes import Probe, list_probes, require_negative_prompt
from .pseudo_labels import read_pseudo_labels
from .records import FilePath, read_json
from .results import Answer, read_results, split_answers, write_results
from .splits import split_classes

__all__ = [
    'Answer',
    'FilePath',
    'ImageId',
    'Probe',
    'ProbeSet',
    'ProbeSource',
    'Prompt',
    'find_photos',
    'is_lvis',
    'list_probes',
    'only_images',
    'only_subset',
    'read_annotations',
    'read_json',
    'read_probe_set',
    'read_pseudo_labels',
    'read_results',
    'read_voc',
    'require_negative_prompt',
    'restrict_classes',
    'select_classes',
    'share_classes',
    'split_answers',
    'split_classes',
    'voc_folder',
    'with_local_names',
    'write_results',
]
