"""YOLO's labels: a text file per photo, with a ``data.yaml`` or a list of class names."""

import os
import re
import reprlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ...media.headers import upright_size
from ...prompts.files import YAML_SUFFIXES, read_text, read_yaml, yolo_names
from ..records import FilePath
from .folders import (
    SUBSETS,
    LabelledPhoto,
    absolute,
    assemble,
    is_photo,
    list_folder,
    note_left_out,
    subset_of,
    swap_folder,
)
from .photos import path_parts

NAME_FILES = ('classes.txt', 'obj.names', 'classes.names', '_darknet.labels')
MAX_OVERHANG = 0.25  # of the picture; a larger coordinate is in pixels or percent


def is_label(file: Path) -> bool:
    """Tell a label file from the other text files of an export."""
    name = file.name.lower()
    return name.endswith('.txt') and name not in NAME_FILES and not name.startswith('readme')


def find_settings_file(folder: Path) -> Path | None:
    """Return the folder's ``data.yaml``, or its only other YAML file that has ``names``."""
    if (folder / 'data.yaml').is_file():
        return folder / 'data.yaml'
    files = sorted(file for file in folder.glob('[!.]*') if file.suffix.lower() in YAML_SUFFIXES)
    files = [file for file in files if re.search(rb'(?m)^\W*names\W*:', file.read_bytes())]
    if len(files) > 1:
        raise ValueError(f'{folder} describes several data sets: give {files[0]} or {files[1]}')
    return files[0] if files else None


def read_settings_file(path: Path) -> dict:
    """Read the data set that a ``data.yaml`` describes."""
    with _errors_of(path):
        settings = read_yaml(path)
        names = yolo_names(settings)
        listed = _list_subsets(settings, absolute(path).parent)
    if not listed:
        return read_folder(path.parent, list_folder(path.parent), None)
    photos: dict[Path, tuple[Path, str | None]] = {}
    for subset, files in listed.items():
        labels = {photo: _label_of(photo) for photo in files}
        if not any(label.is_file() for label in labels.values()):
            if subset == 'test':
                continue
            raise ValueError(f'{path}: no {subset} photo has a label file like {labels[files[0]]}')
        # Small data sets name one folder for every subset, and so have no division.
        shared = labels.keys() & photos.keys()
        if subset == 'val' and shared and labels.keys() != photos.keys():
            raise ValueError(f"{path}: {min(shared)} is in both 'train' and 'val'")
        photos |= {photo: (label, subset) for photo, label in labels.items() if photo not in shared}
    return _read_photos(photos, names, 'kpt_shape' in settings, path)


def read_folder(folder: Path, files: list[Path], images: FilePath | None) -> dict:
    """Read the labels among ``files``, which are all of ``folder``. Their photos lie nearby."""
    root = absolute(folder)
    photos: dict[Path, tuple[Path, str | None]] = {}
    labels = {absolute(file) for file in files if is_label(file)}
    for place in sorted({label.parent for label in labels}):
        mirror = swap_folder(place, ['labels'], 'images')
        candidates = [mirror, place, *([place.parent] if place.name == 'labels' else [])]
        if images:
            below = [part for part in place.relative_to(root).parts if part != 'labels']
            candidates.append(absolute(images).joinpath(*below))
        for candidate in candidates:
            found = {
                p: place / f'{p.stem}.txt' for p in sorted(candidate.glob('[!.]*')) if is_photo(p)
            }
            if not labels.isdisjoint(found.values()):
                photos |= {p: (label, subset_of(label, root)) for p, label in found.items()}
                break
    if not photos:
        raise ValueError(
            f'{folder}: found no photo for a YOLO label such as {min(labels, default="x.txt")}; '
            'give their folder as images (--images)'
        )
    names, has_keypoints = _find_names(root, min(label for label, _ in photos.values()))
    return _read_photos(photos, names, has_keypoints, folder)


@contextmanager
def _errors_of(path: FilePath) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f'{path}: {error}') from None


def _find_names(root: Path, label: Path) -> tuple[list[str], bool]:
    """Look beside the labels and up to ``root``, then above it if it is a part of a data set."""
    top = root
    while top.name.lower() in (*SUBSETS, 'labels', 'obj_train_data'):
        top = top.parent
    for folder in (parent for parent in label.parents if parent.is_relative_to(top)):
        if file := find_settings_file(folder):
            with _errors_of(file):
                return yolo_names(settings := read_yaml(file)), 'kpt_shape' in settings
        for file in (folder / name for name in NAME_FILES):
            if file.is_file():
                with _errors_of(file):  # a line's place is its class number, so none is skipped
                    names = [line.strip() for line in read_text(file).rstrip().split('\n')]
                    if '' in names:
                        raise ValueError(f'line {names.index("") + 1} is blank, and names no class')
                    if any('\0' in name for name in names):
                        raise ValueError('not UTF-8 text: save it as UTF-8')
                return names, False
    raise ValueError(f'{root}: YOLO labels need their class names, in a data.yaml or classes.txt')


def _list_subsets(settings: dict, folder: Path) -> dict[str, list[Path]]:
    """Return the photos of each subset. Roboflow names a test folder even if there is none."""
    base = settings.get('path', '')
    if not isinstance(base, str):
        raise ValueError(f"'path' must be a folder, got {reprlib.repr(base)}")
    roots = [folder / base.replace('\\', '/'), folder]
    listed: dict[str, list[Path]] = {}
    for key, subset in SUBSETS.items():
        entries: Any = settings.get(key, [])
        for entry in entries if isinstance(entries, list) else [entries]:
            if not isinstance(entry, str):
                raise ValueError(f'{key!r} must be a path, got {reprlib.repr(entry)}')
            if entry in ('', 'null', '~'):
                continue
            place = _locate(entry, roots)
            if photos := _list_photos(place, roots) if place else []:
                listed.setdefault(subset, []).extend(photos)
            elif subset != 'test':
                raise ValueError(f'{key!r} is {entry!r}, and there are no photos there')
    return listed


def _locate(entry: str, roots: list[Path]) -> Path | None:
    """Find a path as written, or by its end if the data set was moved since.

    Roboflow writes ``../train/images`` for a folder beside ``data.yaml``, so that comes first.
    """
    parts, written = path_parts(entry), entry.replace('\\', '/')
    places = [root.joinpath(*parts) for root in roots] + [root / written for root in roots]
    shortest = 1 if parts and parts[-1].lower() in SUBSETS else 2
    endings = (parts[start:] for start in range(1, len(parts) - shortest + 1))
    places += [root.joinpath(*ending) for ending in endings for root in roots]
    return next((absolute(place) for place in places if os.path.exists(place)), None)


def _list_photos(place: Path, roots: list[Path]) -> list[Path]:
    """List the photos of a folder, or those that a text file names."""
    if place.is_dir():
        return [file for file in list_folder(place) if is_photo(file)]
    photos = []
    with _errors_of(place):
        for line in filter(None, map(str.strip, read_text(place).splitlines())):
            if (photo := _locate(line, [place.parent, *roots])) is None:
                raise ValueError(f'no such photo: {line[:200]!r}')
            photos.append(photo)
    return photos


def _label_of(photo: Path) -> Path:
    beside = photo.with_suffix('.txt')
    label = swap_folder(photo.parent, ['images'], 'labels') / beside.name
    return beside if not label.is_file() and beside.is_file() else label


def _read_photos(
    photos: Mapping[Path, tuple[Path, str | None]],
    names: list[str],
    has_keypoints: bool,
    path: Path,
) -> dict:
    """Read each photo's label file and subset. A photo without one is background."""
    read = []
    for photo, (label, subset) in photos.items():
        size = upright_size(photo)
        with _errors_of(label):
            lines = read_text(label).splitlines() if label.is_file() else []
            read.append(
                LabelledPhoto(photo, *size, _boxes(lines, names, size, has_keypoints), subset)
            )
    labels = {label for label, _ in photos.values()}
    others = {f for folder in {label.parent for label in labels} for f in folder.glob('[!.]*.txt')}
    note_left_out(path, 'labels without a photo', list(filter(is_label, others - labels)))
    categories = [dict(id=number, name=name) for number, name in enumerate(names)]
    return assemble(read, categories, path)


def _boxes(
    lines: Iterable[str], names: list[str], size: tuple[int, int], has_keypoints: bool
) -> list[dict]:
    boxes = []
    for number, line in enumerate(lines, start=1):
        if cells := line.split():
            with _errors_of(f'line {number}, {line.strip()[:60]!r}'):
                boxes.append(_box(cells[:5] if has_keypoints else cells, names, size))
    return boxes


def _box(cells: list[str], names: list[str], size: tuple[int, int]) -> dict:
    """Read a centre and a size, or the box around a polygon."""
    try:
        label, *values = map(float, cells)
    except ValueError:
        raise ValueError('must be numbers with a decimal point, between spaces') from None
    if len(values) < 4 or len(values) % 2:
        raise ValueError('must be a class number, then centre x, y, width and height or a polygon')
    if not (label.is_integer() and 0 <= label < len(names)):
        raise ValueError(f'the class number must be from 0 to {len(names) - 1}')
    if not all(-MAX_OVERHANG <= value <= 1 + MAX_OVERHANG for value in values):
        raise ValueError("YOLO's coordinates are fractions of the picture, not pixels or percent")
    if len(values) == 4:
        x, y, width, height = values
        if min(width, height) < 0:
            raise ValueError('the box has a negative size')
        left, top = x - width / 2, y - height / 2
    else:
        left, top = min(values[::2]), min(values[1::2])
        width, height = max(values[::2]) - left, max(values[1::2]) - top
    # Hundredths of a pixel undo the rounding of fractions to six digits; + 0.0 mends -0.0.
    scaled = zip((left, top, width, height), size * 2, strict=True)
    return dict(name=names[int(label)], bbox=[round(v * side, 2) + 0.0 for v, side in scaled])
