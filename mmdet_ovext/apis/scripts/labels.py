"""Labels for the scripts that read each as an index into the data set's classes.

Ours index a sample's own ``text``, and -1 is an unknown box.
"""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import torch
from mmdet.registry import DATASETS
from mmdet.structures import DetDataSample

from .runs import script_config

UNKNOWN_COLOR = (128, 128, 128)


def name_labels(script: Any, args: Namespace) -> None:
    """Have ``browse_dataset.py`` draw each box with its own name, and unknown ones as such."""
    if not script_config(args).get('train_dataloader'):
        raise ValueError(f'{args.config} has no train_dataloader, which browse_dataset draws')
    script.DATASETS = SimpleNamespace(build=lambda config: _NamedBoxes(DATASETS.build(config)))


class _NamedBoxes:
    """A data set's items, with ``label_names`` in their ground truth."""

    def __init__(self, dataset: Any) -> None:
        self.dataset, self.metainfo = dataset, dataset.metainfo
        if isinstance(self.metainfo, dict) and isinstance(self.metainfo.get('palette'), list):
            self.metainfo['palette'] = [*self.metainfo['palette'], UNKNOWN_COLOR]

    def __len__(self) -> int:
        return len(self.dataset)

    def __iter__(self) -> Iterator[dict]:
        for index in range(len(self)):
            item = self.dataset[index]
            _name_boxes(item['data_samples'])
            yield item


def _name_boxes(sample: DetDataSample) -> None:
    boxes = sample.gt_instances
    if 'weights' not in boxes or not isinstance(sample.get('text'), list | tuple):
        return  # not from PackOVInputs
    pairs = zip(boxes.labels.tolist(), boxes.weights.tolist(), strict=True)
    boxes.label_names = [sample.text[i] if i >= 0 else f'unknown {w:.2f}' for i, w in pairs]
    boxes.labels = boxes.labels.masked_fill(boxes.labels < 0, len(sample.text))  # for its colour


def align_labels(script: Any, args: Namespace) -> None:
    """Have ``confusion_matrix.py`` count a probing run by class, and only the classes asked for."""
    calculate = script.calculate_confusion_matrix

    def calculate_by_class(dataset: Any, results: Sequence[dict], *options: Any) -> Any:
        if results and 'prompt_cat_ids' in results[0]:
            dataset = _AskedBoxes(dataset, results)
            for result, labels in zip(results, dataset.asked, strict=True):
                found = result['pred_instances']
                found['labels'] = torch.tensor(labels)[found['labels']]
        return calculate(dataset, results, *options)

    script.calculate_confusion_matrix = calculate_by_class


class _AskedBoxes:
    """A data set without the boxes that no prompt asked for, which would count as missed."""

    def __init__(self, dataset: Any, results: Sequence[dict]) -> None:
        self.dataset, self.metainfo = dataset, dataset.metainfo
        labels = {name: label for label, name in enumerate(self.metainfo['classes'])}
        self.asked = [[labels[name] for name in result['text']] for result in results]

    def __len__(self) -> int:
        return len(self.dataset)

    def get_data_info(self, index: int) -> dict:
        boxes = self.dataset.get_data_info(index)['instances']
        return dict(instances=[box for box in boxes if box['bbox_label'] in self.asked[index]])
