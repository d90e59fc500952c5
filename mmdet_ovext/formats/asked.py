"""Lists of the prompts that a detector was asked.

A COCO results list cannot tell a prompt that found nothing from one that was never asked, and
counting the second as the first makes the false-positive rate too low.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ..storage import check_version, hash_file, write_json
from .annotations import ImageId, Prompt
from .records import FilePath, check_records, field, id_field, is_integer, read_json

FORMAT_VERSION = 1
SIGNATURE = rb'\A{"format_version": \d+, "(data": {.*}|results": "\w+"), "images": \['
EVERY_PROMPT = 'all'  # in place of a file


def write_asked(
    path: FilePath,
    header: dict,
    prompts: Iterable[Prompt],
    names: Mapping[int, str],
    images: Mapping[ImageId, dict] | None = None,
) -> None:
    """Write prompts image by image, with the file name and size of each of ``images``."""
    by_image = defaultdict(list)
    for image_id, category_id in prompts:
        by_image[image_id].append(dict(category_id=category_id, name=names[category_id]))
    keys = ('file_name', 'width', 'height')
    records = [
        dict(image_id=i, **({key: images[i][key] for key in keys} if images else {}), prompts=asked)
        for i, asked in by_image.items()
    ]
    write_json(path, dict(format_version=FORMAT_VERSION, **header, images=records))


def companion_path(results: FilePath) -> Path:
    """Return where our metrics list the prompts behind a results file that they write."""
    return Path(results).with_suffix('.asked.json')


def write_companion(results: FilePath, prompts: Iterable[Prompt], names: Mapping[int, str]) -> None:
    """List the prompts beside a results file, tied to it by its hash."""
    write_asked(companion_path(results), dict(results=hash_file(results)), prompts, names)


def read_asked(results: FilePath, path: FilePath | None, dataset: dict) -> set[Prompt] | None:
    """Read the prompts in ``path``, or else in the companion of ``results`` if it has one.

    Raises:
        ValueError: The file is no such list, or was made from other annotations than ``dataset``.
    """
    if path is None and not companion_path(results).is_file():
        return None
    content = read_json(file := path or companion_path(results))
    if not isinstance(content, dict) or not {'format_version', 'images'} <= content.keys():
        raise ValueError(f'{file}: not a list of prompts: make one with `ovext probes`')
    check_version(file, content['format_version'], FORMAT_VERSION)
    if path is None and content.get('results') != hash_file(results):  # those were replaced since
        return None
    parents = {parent['id']: parent['name'] for parent in dataset.get('parent_categories', ())}
    names = parents | {category['id']: category['name'] for category in dataset['categories']}
    image_ids = {image['id'] for image in dataset['images']}

    def category(prompt: dict) -> int:
        category_id = field(prompt, 'category_id', is_integer, 'a whole number')
        if names.get(category_id) != (name := prompt.get('name')):
            raise ValueError(f'category {category_id} is not {name!r} in the annotations')
        return category_id

    def prompts(image: dict[str, Any]) -> list[Prompt]:
        if (image_id := id_field(image, 'image_id')) not in image_ids:
            raise ValueError(f'image {image_id!r} is not in the annotations')
        asked = check_records(image.get('prompts'), 'prompts', category)
        return [(image_id, category_id) for category_id in asked if category_id not in parents]

    return set().union(*check_records(content['images'], f'{file}: images', prompts))
