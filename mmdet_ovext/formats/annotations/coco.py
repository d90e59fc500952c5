"""The checks of a COCO or LVIS data set, which is the form that every format is read into."""

from collections.abc import Collection
from functools import partial
from typing import Any

from ..records import (
    FilePath,
    box_field,
    check_records,
    field,
    id_field,
    is_integer,
    is_number,
    is_text,
    reference_field,
)

ImageId = int | str
Prompt = tuple[ImageId, int]  # one class, by its category id, in one image

LVIS_KEYS = ('neg_category_ids', 'not_exhaustive_category_ids')


def check_annotations(
    dataset: Any, path: FilePath, *, with_files: bool = True, keep_parents: bool = False
) -> dict:
    """Check and complete the parsed content of ``path`` in place, as ``read_annotations`` says."""
    for key in ('images', 'categories', 'annotations'):
        if not isinstance(dataset, dict) or key not in dataset:
            raise ValueError(f'{path}: not a COCO annotation file: it has no {key!r} list')

    categories = check_records(dataset['categories'], f'{path}: categories', _check_category)
    category_ids = _unique(categories, 'id', f'{path}: categories')

    images = check_records(dataset['images'], f'{path}: images', _check_image)
    image_ids = _unique(images, 'id', f'{path}: images')
    if len({type(image_id) for image_id in image_ids}) > 1:
        raise ValueError(f'{path}: image ids mix numbers and strings')

    check = partial(_check_annotation, image_ids=image_ids, category_ids=category_ids)
    annotations = check_records(dataset['annotations'], f'{path}: annotations', check)
    _unique(annotations, 'id', f'{path}: annotations')
    for number, annotation in enumerate(annotations, start=1):
        annotation['id'] = number

    federated = is_lvis(dataset)
    parents = set() if keep_parents or federated else _parents(categories, annotations)
    _unique([{} if c['id'] in parents else c for c in categories], 'name', f'{path}: categories')
    dataset['categories'] = [c for c in categories if c['id'] not in parents]
    dataset.pop('parent_categories', None)
    if parents:
        dataset['parent_categories'] = [c for c in categories if c['id'] in parents]

    if federated:
        boxed = {(box['image_id'], box['category_id']) for box in annotations}
        check = partial(_check_lvis_image, category_ids=category_ids, boxed=boxed)
        check_records(images, f'{path}: images', check)
    if with_files:
        check_records(images, f'{path}: images', _check_image_file)
    dataset.setdefault('info', {})
    return dataset


def is_lvis(dataset: dict) -> bool:
    """Tell whether images list their absent classes, so that other classes are unknown there."""
    return any(key in image for image in dataset['images'] for key in LVIS_KEYS)


def _parents(categories: list[dict], annotations: list[dict]) -> set[int]:
    """Return the ids of the categories that have no box and only group others, as Roboflow's 0.

    One that is its own ``supercategory``, like COCO's ``person``, is a class.
    """
    groups = {c['supercategory'] for c in categories if is_text(c.get('supercategory'))}
    ids = {
        c['id'] for c in categories if c['name'] in groups and c.get('supercategory') != c['name']
    }
    return ids and ids - {box['category_id'] for box in annotations}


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
    for key in LVIS_KEYS:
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
