"""What the formats that are folders of files share: listing, subset names, and image ids."""

import logging
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...media.images import SUFFIXES
from ..records import FilePath
from .coco import ImageId, check_annotations

SUBSETS = dict(train='train', val='val', valid='val', validation='val', test='test')
_SUBSET_NAME = re.compile(rf'(?:obj_)?({"|".join(SUBSETS)})(?:ing)?(?:[_-]?(?:20\d\d|data|set))?')
NUMBER = re.compile(r'[0-9]+(_[0-9]+)?')  # VOC's 000012 and 2008_000002


@dataclass
class LabelledPhoto:
    """One photo of a folder. Each box has ``name``, ``bbox`` and any other field of COCO's."""

    path: Path
    width: int
    height: int
    boxes: list[dict]
    subset: str | None = None


def absolute(path: FilePath) -> Path:
    """Return a path without ``..``. Links stay: labels lie beside the link, not its target."""
    return Path(os.path.abspath(path))


def list_folder(folder: Path) -> list[Path]:
    """List the files at any depth, in order, without hidden ones and those of zip tools."""

    def fail(error: OSError) -> None:
        raise error

    files, visited = [], set()
    for parent, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        visited.add(os.path.realpath(parent))
        folders[:] = [
            name
            for name in sorted(folders)
            if not name.startswith(('.', '__MACOSX'))
            and os.path.realpath(os.path.join(parent, name)) not in visited
        ]
        files += [Path(parent, name) for name in sorted(names) if not name.startswith('.')]
    return files


def is_photo(path: FilePath) -> bool:
    """Tell a photo by its suffix."""
    return os.path.splitext(path)[1].lower() in SUFFIXES


def swap_folder(path: Path, old: Collection[str], new: str) -> Path:
    """Replace the last part of ``path`` that is one of the lower-case names ``old``, if any is."""
    for index in reversed(range(len(path.parts))):
        if path.parts[index].lower() in old:
            return Path(*path.parts[:index], new, *path.parts[index + 1 :])
    return path


def subset_named(name: str) -> str | None:
    """Return the subset that a name such as ``valid``, ``val2017`` or ``obj_train_data`` means."""
    match = _SUBSET_NAME.fullmatch(name.lower())
    return SUBSETS[match[1]] if match else None


def subset_of(file: Path, root: Path) -> str | None:
    """Return the subset that a folder between ``root`` and a file is named after."""
    return next(filter(None, map(subset_named, file.relative_to(root).parts[:-1])), None)


def note_unused(problem: object) -> None:
    """Say what is wrong with a test subset that nothing needs."""
    logging.getLogger(__name__).warning(f'{problem}; the test subset is left out')


def note_left_out(path: FilePath, what: str, files: Collection[Path]) -> None:
    """Say that some files are not part of the data set."""
    if files:
        message = f'{path}: {what} are left out: {len(files):,}, such as {min(files).name}'
        logging.getLogger(__name__).warning(message)


def assemble(photos: Iterable[LabelledPhoto], categories: Sequence[dict], path: FilePath) -> dict:
    """Make a checked COCO data set of photos with absolute paths, read from ``path``."""
    photos = list(photos)
    if not photos:
        raise ValueError(f'{path}: it has no labelled photo')
    paths = [str(photo.path) for photo in photos]
    folder = os.path.commonpath(set(map(os.path.dirname, paths)))
    start = len(os.path.join(folder, ''))
    files = [name[start:].replace(os.sep, '/') for name in paths]
    category_ids = {category['name']: category['id'] for category in categories}
    images, annotations = [], []
    subsets: dict[str | None, list[ImageId]] = {}
    for photo, file, image_id in zip(photos, files, _image_ids(files, path), strict=True):
        size = dict(width=photo.width, height=photo.height)
        images.append(dict(id=image_id, file_name=file, **size))
        subsets.setdefault(photo.subset, []).append(image_id)
        for box in photo.boxes:
            annotations.append(record := dict(box, image_id=image_id))
            record['category_id'] = category_ids[record.pop('name')]
    dataset = dict(images=images, annotations=annotations, categories=list(categories))
    return check_annotations(dataset, path) | dict(photo_folder=folder) | _division(subsets)


def _division(subsets: Mapping[str | None, list[ImageId]]) -> dict:
    named = {name: ids for name, ids in subsets.items() if name}
    return dict(subsets=named) if len(named) > 1 else {}


def _image_ids(files: list[str], path: FilePath) -> Sequence[ImageId]:
    """Name images after their files, so that an id outlives the addition of other photos."""
    stems = [os.path.splitext(file.rpartition('/')[2])[0] for file in files]
    if all(NUMBER.fullmatch(stem) and len(stem) < 16 for stem in stems):  # exact as a float
        numbers = list(map(int, stems))
        if len(set(numbers)) == len(files):
            return numbers
    if len(set(stems)) == len(files):
        return stems
    seen = set()
    for file in files:
        if file in seen:
            raise ValueError(f'{path}: the photo {file} is listed or labelled twice')
        seen.add(file)
    return files
