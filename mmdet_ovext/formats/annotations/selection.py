"""Parts of a data set: some of its classes, some of its images, or one of its subsets."""

from collections.abc import Collection, Sequence
from typing import Literal

from ..records import FilePath
from .coco import LVIS_KEYS, ImageId

Subset = Literal['train', 'val']


def select_classes(dataset: dict, names: Sequence[str], path: FilePath) -> dict:
    """Return the data set of ``path`` with only the named categories, in the order of ``names``."""
    by_name = {category['name']: category for category in dataset['categories']}
    for name in names:
        if name not in by_name:
            raise ValueError(f'{path}: unknown class {name!r}: it is not among the categories')
    categories = [by_name[name] for name in names]
    kept = {category['id'] for category in categories}
    if len(kept) < len(names):
        raise ValueError(f'{path}: a class is asked for twice in {list(names)}')
    annotations = [box for box in dataset['annotations'] if box['category_id'] in kept]
    return {**dataset, 'categories': categories, 'annotations': annotations}


def restrict_classes(dataset: dict, names: Sequence[str], path: FilePath) -> dict:
    """Like :func:`select_classes`, but valid as a file: LVIS's images forget the others too."""
    selected = select_classes(dataset, names, path)
    kept = {category['id'] for category in selected['categories']}
    images = [
        image | {key: [c for c in image[key] if c in kept] for key in LVIS_KEYS if key in image}
        for image in dataset['images']
    ]
    return {**selected, 'images': images}


def share_classes(first: dict, second: dict) -> tuple[dict, dict]:
    """Give a data set that only implies its classes those of the other too, with the same ids."""
    stated = [dataset for dataset in (first, second) if not dataset.get('implied_classes')]
    categories = [dict(id=c['id'], name=c['name']) for d in stated[:1] for c in d['categories']]
    names = {c['name'] for dataset in (first, second) for c in dataset['categories']}
    added = sorted(names - {category['name'] for category in categories})
    start = max((category['id'] for category in categories), default=0) + 1
    categories += [dict(id=number, name=name) for number, name in enumerate(added, start)]
    ids = {category['name']: category['id'] for category in categories}

    def complete(dataset: dict) -> dict:
        if not dataset.get('implied_classes'):
            return dataset
        new = {category['id']: ids[category['name']] for category in dataset['categories']}
        boxes = [dict(box, category_id=new[box['category_id']]) for box in dataset['annotations']]
        return dict(dataset, categories=categories, annotations=boxes)

    return complete(first), complete(second)


def only_images(dataset: dict, image_ids: Collection[ImageId]) -> dict:
    """Return the data set with only these images and their boxes."""
    images = [image for image in dataset['images'] if image['id'] in image_ids]
    boxes = [box for box in dataset['annotations'] if box['image_id'] in image_ids]
    return dict(dataset, images=images, annotations=boxes)


def only_subset(dataset: dict, subset: Subset, path: FilePath) -> dict:
    """Return one subset, or all of a data set that has none. ``test`` stands in for ``val``."""
    if 'subsets' not in dataset:
        return dataset
    subsets = {'val': dataset['subsets'].get('test'), **dataset['subsets']}
    if not subsets.get(subset):
        raise ValueError(f'{path}: it has no {subset} subset, only {list(dataset["subsets"])}')
    part = only_images(dataset, set(subsets[subset]))
    del part['subsets']
    return part
