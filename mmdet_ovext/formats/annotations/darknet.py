"""Darknet's division of a folder: ``train.txt`` and ``valid.txt``, with a photo's path per line."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path

from ...prompts.files import read_text
from .folders import is_photo, note_unused, subset_named
from .photos import closest_paths, path_parts
from .yolo_classes import errors_of


def is_photo_list(file: Path) -> bool:
    """Tell the list of a subset from the labels of a photo such as ``train.jpg``."""
    if not subset_named(file.stem):
        return False
    with errors_of(file):
        return any(map(is_photo, _lines(file)))


def listed_subsets(lists: Collection[Path], photos: Collection[Path]) -> dict[Path, str]:
    """Return the subset of each listed photo, or nothing if the lists make no division."""
    files = {
        subset: sorted(file for file in lists if subset_named(file.stem) == subset)
        for subset in ('train', 'val', 'test')
    }
    held_out = 'val' if files['val'] else 'test'
    if not (files['train'] and files[held_out]):
        return {}
    train, val = _find(files['train'], photos), _find(files[held_out], photos)
    if train == val:
        return {}
    if shared := train & val:
        raise ValueError(f'{files[held_out][0]}: {min(shared)} is in {files["train"][0].name} too')
    try:
        test = _find(files['test'], photos)
    except ValueError as error:
        note_unused(error)
        test = set()
    parts = (('test', test), ('train', train), (held_out, val))
    return {photo: subset for subset, part in parts for photo in part}


def _lines(file: Path) -> list[str]:
    return list(filter(None, map(str.strip, read_text(file).splitlines())))


def _find(lists: Iterable[Path], photos: Collection[Path]) -> set[Path]:
    """Go by the end of each path, since Darknet's start from wherever its program was run."""
    by_name, found = defaultdict(list), set()
    for photo in photos:
        by_name[photo.parts[-1:]].append(photo)
    for file in lists:
        with errors_of(file):
            for line in _lines(file):
                parts = path_parts(line)
                namesakes = by_name[parts[-1:]]
                near = [photo for photo in namesakes if photo.is_relative_to(file.parent)]
                closest = closest_paths(parts, [photo.parts for photo in near or namesakes])
                if len(closest) != 1:
                    problem = 'several photos fit' if closest else 'no such photo'
                    raise ValueError(f'{problem}: {line[:200]!r}')
                found.add(Path(*closest[0]))
    return found
