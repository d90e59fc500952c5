"""Ground truth in COCO's JSON: one file, or the folders of a Roboflow export."""

from collections import defaultdict
from pathlib import Path

from ..records import FilePath, read_json
from .coco import check_annotations
from .conventions import check_convention
from .folders import LabelledPhoto, absolute, assemble, subset_named, subset_of
from .photos import find_photos

EXPORT = '_annotations.coco.json'  # Roboflow's name for it; the photos lie beside it


def read_file(path: FilePath, *, with_files: bool = True, keep_parents: bool = False) -> dict:
    """Read a COCO or LVIS file."""
    dataset = check_annotations(
        read_json(path), path, with_files=with_files, keep_parents=keep_parents
    )
    check_convention(dataset, path)
    for key in ('photo_folder', 'subsets', 'implied_classes'):  # of the layout, never of a file
        dataset.pop(key, None)
    if Path(path).name == EXPORT:
        dataset['photo_folder'] = str(absolute(path).parent)
    return dataset


def find_exports(folder: Path) -> list[Path]:
    """List the export file of a folder, or those of its subsets."""
    if (folder / EXPORT).is_file():
        return [folder / EXPORT]
    files = folder.glob(f'*/{EXPORT}')
    return sorted(file for file in files if subset_named(file.parent.name))


def read_exports(files: list[Path], folder: Path) -> dict:
    """Join the subsets of an export, each of which numbers its images from 0."""
    if len(files) == 1:
        return read_file(files[0])
    photos = []
    categories: dict[str, dict] = {}
    parents: dict[int, dict] = {}
    for file in files:
        dataset = read_file(file)
        names = {category['id']: category['name'] for category in dataset['categories']}
        categories |= {category['name']: category for category in dataset['categories']}
        parents |= {parent['id']: parent for parent in dataset.get('parent_categories', ())}
        boxes = defaultdict(list)
        for box in dataset['annotations']:
            fields = {key: value for key, value in box.items() if key != 'id'}
            boxes[box['image_id']].append(dict(fields, name=names[box['category_id']]))
        paths, subset = find_photos(dataset, None, file), subset_of(file, folder)
        photos += [
            LabelledPhoto(Path(paths[i['id']]), i['width'], i['height'], boxes[i['id']], subset)
            for i in dataset['images']
        ]
    joined = list(categories.values())
    if len({category['id'] for category in joined}) < len(joined):
        joined = [dict(category, id=number) for number, category in enumerate(joined, start=1)]
    ids = {category['id'] for category in joined}
    dropped = [parent for parent in parents.values() if parent['id'] not in ids]
    return assemble(photos, joined, folder) | (dict(parent_categories=dropped) if dropped else {})
