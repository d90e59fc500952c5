"""What the labels of a closed-set detector stand for, and which prompts they answer."""

from collections.abc import Hashable, Sequence
from operator import itemgetter

import numpy as np

from .annotations import is_lvis, select_classes
from .records import FilePath

#: mmdet's ``VOCDataset`` trains x2 and y2 as a box's last pixel, and ``VOCMetric`` adds 1 to widths
#: and heights. Our boxes end at that pixel's far edge, so this is added to such a detector's.
VOC_CORNER_SHIFT = (0, 0, 1, 1)


def label_categories(
    dataset: dict, classes: Sequence[str], path: FilePath, *, in_file_order: bool
) -> list[dict | None]:
    """Return the category of each label, as mmdet's datasets number them.

    Args:
        dataset: The annotations, read from ``path``.
        classes: The ``classes`` of the metainfo of mmdet's dataset.
        path: For error messages.
        in_file_order: ``CocoDataset`` follows the file, whatever the order of ``classes``, and
            ``LVISV1Dataset`` takes all its categories. ``VOCDataset`` follows ``classes``.

    Returns:
        None for a label that is no class of the annotations: a parent category, or a name that
        no XML file has.

    Raises:
        ValueError: A class is not among the categories that the file lists.
    """
    categories = dataset['categories']
    if is_lvis(dataset):
        return categories
    parents = dataset.get('parent_categories', [])
    if not dataset.get('implied_classes'):
        select_classes(dict(categories=parents + categories, annotations=[]), classes, path)
    if not in_file_order:
        return list(map({category['name']: category for category in categories}.get, classes))
    listed = sorted(parents + categories, key=itemgetter('id')) if parents else categories
    return [None if c in parents else c for c in listed if c['name'] in classes]


def prompt_indices(
    labels: np.ndarray, meanings: Sequence[Hashable], asked: Sequence[Hashable]
) -> np.ndarray:
    """Return the index in ``asked`` of each ``meanings[label]``, or -1 if it was not asked for."""
    if ((labels < 0) | (labels >= len(meanings))).any():
        raise ValueError(
            f'the detector returned a label outside the {len(meanings)} classes of its dataset: '
            'give the dataset the metainfo=dict(classes=...) that the detector was trained with'
        )
    places = {meaning: index for index, meaning in enumerate(asked)}
    return np.array([places.get(meanings[label], -1) for label in labels.tolist()], dtype=np.int64)
