"""COCO and LVIS annotation files."""

from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

from .records import (
    FilePath,
    box_field,
    check_records,
    field,
    id_field,
    is_integer,
    is_number,
    is_text,
    read_json,
    reference_field,
)

ImageId = int | str
Prompt = tuple[ImageId, int]  # one class, by its category id, in one image

_LVIS_KEYS = ('neg_category_ids', 'not_exhaustive_category_ids')


def read_annotations(path: FilePath, *, with_files: bool = True) -> dict:
    """Read a COCO or LVIS annotation file and check every record.

    Args:
        path: The JSON file.
        with_files: Whether every image must give ``file_name``, ``width`` and ``height``.
            Scoring needs none of them.

    Returns:
        The data set, with ``info``, ``area`` and ``iscrowd`` filled in where they are missing.
        Annotations are renumbered from 1, since pycocotools takes a match with id 0 for no match.
        An LVIS image's ``file_name`` is the end of its ``coco_url``, as in ``val2017/x.jpg``.

    Raises:
        FileNotFoundError: There is no such file.
        ValueError: A record is malformed, repeats an id or a class name, or refers to an unknown
            image or category.
    """
    return check_annotations(read_json(path), path, with_files=with_files)


def check_annotations(dataset: Any, path: FilePath, *, with_files: bool = True) -> dict:
    """Do the work of :func:`read_annotations`, in place, on the parsed content of ``path``."""
    for key in ('images', 'categories', 'annotations'):
        if not isinstance(dataset, dict) or key not in dataset:
            raise ValueError(f'{path}: not a COCO annotation file: it has no {key!r} list')

    categories = check_records(dataset['categories'], f'{path}: categories', _check_category)
    category_ids = _unique(categories, 'id', f'{path}: categories')
    _unique(categories, 'name', f'{path}: categories')

    images = check_records(dataset['images'], f'{path}: images', _check_image)
    image_ids = _unique(images, 'id', f'{path}: images')
    if len({type(image_id) for image_id in image_ids}) > 1:
        raise ValueError(f'{path}: image ids mix numbers and strings')

    check = partial(_check_annotation, image_ids=image_ids, category_ids=category_ids)
    annotations = check_records(dataset['annotations'], f'{path}: annotations', check)
    _unique(annotations, 'id', f'{path}: annotations')
    for number, annotation in enumerate(annotations, start=1):
        annotation['id'] = number

    if is_lvis(dataset):
        boxed = {(box['image_id'], box['category_id']) for box in annotations}
        check = partial(_check_lvis_image, category_ids=category_ids, boxed=boxed)
        check_records(images, f'{path}: images', check)
    if with_files:
        check_records(images, f'{path}: images', _check_image_file)
    dataset.setdefault('info', {})
    return dataset


def is_lvis(dataset: dict) -> bool:
    """Tell whether images list their absent classes, so that other classes are unknown there."""
    return any(key in image for image in dataset['images'] for key in _LVIS_KEYS)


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
        image | {key: [c for c in image[key] if c in kept] for key in _LVIS_KEYS if key in image}
        for image in dataset['images']
    ]
    return {**selected, 'images': images}


def _unique(records: list[dict], key: str, where: str) -> dict:
    """Map the values under ``key``, of the records that have one, to their index."""
    first: dict = {}
    for index, record in enumerate(records):
        if key in record and first.setdefault(record[key], index) != index:
            raise ValueError(
                f'{where}[{index}]: duplicate {key} {record[key]!r}, '
                f'first used by entry {first[record[key]]}'
            )
    return first


def _check_category(category: dict) -> dict:
    category['id'] = int(field(category, 'id', is_integer, 'a whole number'))
    field(category, 'name', is_text, 'a class name')
    return category


def _check_image(image: dict) -> dict:
    image['id'] = id_field(image, 'id')
    return image


def _check_image_file(image: dict) -> dict:
    field(image, 'file_name', is_text, 'a file name')
    for key in ('width', 'height'):
        image[key] = int(field(image, key, lambda v: is_integer(v) and v > 0, 'a size in pixels'))
    return image


def _check_lvis_image(image: dict, category_ids: Collection, boxed: Collection) -> dict:
    for key in _LVIS_KEYS:
        listed = field(image, key, lambda v: isinstance(v, list), 'a list of category ids')
        for category_id in listed:
            if not is_integer(category_id) or category_id not in category_ids:
                raise ValueError(f'unknown category id {category_id!r} in {key!r}')
    for category_id in image['neg_category_ids']:
        if (image['id'], category_id) in boxed:
            raise ValueError(f"category {category_id} is in 'neg_category_ids' but has a box here")
    if is_text(image.get('coco_url')):  # v1 has no file names, and v0.5 has those of COCO 2014
        image['file_name'] = '/'.join(image['coco_url'].split('/')[-2:])
    return image


def _check_annotation(box: dict, image_ids: Collection, category_ids: Collection) -> dict:
    if 'id' in box:
        box['id'] = id_field(box, 'id')
    box['image_id'] = reference_field(box, 'image_id', image_ids, 'the images')
    box['category_id'] = reference_field(box, 'category_id', category_ids, 'the categories')
    _, _, width, height = box_field(box)
    for key, default in (('area', width * height), ('iscrowd', 0)):
        if box.get(key) is None:
            box[key] = default
    field(box, 'area', lambda v: is_number(v) and v >= 0, 'a number that is not negative')
    box['iscrowd'] = int(field(box, 'iscrowd', lambda v: v in (0, 1), '0 or 1'))
    return box
