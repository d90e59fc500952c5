"""A closed-set detector in a benchmark: the names of its labels, and its boxes by prompt."""

import os
import reprlib
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from mmdet.datasets import CocoDataset, LVISV1Dataset, XMLDataset
from mmdet.registry import DATASETS
from mmengine.config import Config
from mmengine.structures import InstanceData
from torch import nn

from ...datasets import BaseNovelDataset
from ...formats import read_annotations
from ...formats.labels import VOC_CORNER_SHIFT, label_categories, prompt_indices
from ...prompts import plain_name
from .pipeline import dataset_config, registered_class

_LVIS_SPELLING = {'speaker_(stereo_equipment)': 'speaker_(stero_equipment)'}  # mmdet corrected it


def closed_set_classes(config: Config, model: nn.Module) -> tuple[str, ...] | None:
    """Return the name of each label, or None unless the config tests with a fixed class list.

    Raises:
        ValueError: If the model has another number of classes than the config's test dataset.
    """
    settings = dataset_config(config)
    kind = registered_class(DATASETS, settings)
    if not issubclass(kind, CocoDataset | XMLDataset):
        return None
    if issubclass(kind, BaseNovelDataset) or settings.get('return_classes'):
        return None
    dataset = DATASETS.build(dict(settings, pipeline=[], lazy_init=True))
    classes = dataset.metainfo.get('classes') or ()
    if isinstance(dataset, CocoDataset) and 'classes' in (settings.get('metainfo') or {}):
        classes = _in_file_order(classes, dataset.ann_file)
    elif isinstance(dataset, LVISV1Dataset):
        classes = [_LVIS_SPELLING.get(name, name) for name in classes]

    counts: set[Any] = {
        part.num_classes for part in model.modules() if hasattr(part, 'num_classes')
    }
    if counts and len(classes) not in counts:
        raise ValueError(
            f'{config.filename}: the model has {max(counts)} classes, but its test dataset has '
            f'{len(classes)}: give that the metainfo=dict(classes=...) of training'
        )
    return tuple(classes)


def _in_file_order(classes: Sequence[str], ann_file: str) -> Sequence[str]:
    """``CocoDataset`` numbers labels by its file. Without that file, ``classes`` must be right."""
    if not os.path.isfile(ann_file):
        return classes
    annotations = read_annotations(ann_file, with_files=False)
    categories = label_categories(annotations, classes, ann_file, in_file_order=True)
    return [category['name'] if category else '' for category in categories]


def require_classes(classes: Sequence[str], names: Iterable[str], model: str) -> None:
    """Refuse names that the detector has no label for: it would never be wrong about them."""
    known = set(map(plain_name, classes))
    if unknown := [name for name in names if plain_name(name) not in known]:
        raise ValueError(
            f'{model} is a closed-set detector with no label for {reprlib.repr(unknown)}: ask '
            f'only for classes that it has (--classes), which are {reprlib.repr(list(classes))}'
        )


def answer_names(
    found: InstanceData, classes: Sequence[str], names: Sequence[str], config: Config
) -> InstanceData:
    """Keep the boxes of ``names``, with labels that index them, and corners by our convention."""
    is_voc = issubclass(registered_class(DATASETS, dataset_config(config)), XMLDataset)
    boxes = found.bboxes.cpu() + torch.tensor(VOC_CORNER_SHIFT if is_voc else 0)
    meanings, asked = list(map(plain_name, classes)), list(map(plain_name, names))
    labels = torch.from_numpy(prompt_indices(found.labels.cpu().numpy(), meanings, asked))
    kept = InstanceData(bboxes=boxes, scores=found.scores.cpu(), labels=labels)
    kept = kept[labels >= 0]
    kept.label_names = [names[label] for label in kept.labels.tolist()]
    return kept
