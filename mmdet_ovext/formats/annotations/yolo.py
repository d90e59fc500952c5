"""YOLO's labels: a text file per photo, with a ``data.yaml`` or a list of class names."""

import logging
import os
import reprlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ...media.headers import upright_size
from ...prompts.files import read_text, read_yaml, yolo_names
from ..records import FilePath
from .darknet import is_photo_list, listed_subsets
from .folders import (
    SUBSETS,
    LabelledPhoto,
    absolute,
    assemble,
    is_photo,
    list_folder,
    note_left_out,
    note_unused,
    subset_named,
    subset_of,
    swap_folder,
)
from .photos import path_parts
from .yolo_classes import NAME_FILES, Legend, check_legend, errors_of, find_legends, joined_names

MAX_OVERHANG = 0.25  # of the picture; a larger coordinate is in pixels or percent
MAX_BARE_SHARE = 0.5  # of photos with no label file; more means that labelling is unfinished


def is_label(file: Path) -> bool:
    """Tell a label file from the other text files of an export."""
    name = file.name.lower()
    return name.endswith('.txt') and name not in NAME_FILES and not name.startswith('readme')


def read_settings_file(path: Path) -> dict:
    """Read the data set that a ``data.yaml`` describes."""
    with errors_of(path):
        settings = read_yaml(path)
        legend = Legend(path, yolo_names(settings), 'kpt_shape' in settings)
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
    folders = {label.parent for label, _ in photos.values()}
    check_legend(legend, folders)
    return _read_photos(photos, dict.fromkeys(folders, legend), path)


def read_folder(folder: Path, files: list[Path], images: FilePath | None) -> dict:
    """Read the labels among ``files``, which are all of ``folder``. Their photos lie nearby."""
    root = absolute(folder)
    photos: dict[Path, tuple[Path, str | None]] = {}
    labels = {absolute(file) for file in files if is_label(file)}
    lists = set(filter(is_photo_list, labels))
    labels -= lists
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
    undivided = len({subset for _, subset in photos.values() if subset}) < 2
    if undivided and (listed := listed_subsets(lists, photos)):
        photos = {photo: (label, listed.get(photo)) for photo, (label, _) in photos.items()}
    legends = find_legends(root, {label.parent for label, _ in photos.values()})
    return _read_photos(photos, legends, folder)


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
            try:
                photos = _list_photos(place, roots) if place else []
            except ValueError as error:
                if subset != 'test' or 'val' not in listed:
                    raise
                note_unused(error)
                continue
            if photos:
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
    shortest = 1 if parts and subset_named(parts[-1]) else 2
    endings = (parts[start:] for start in range(1, len(parts) - shortest + 1))
    places += [root.joinpath(*ending) for ending in endings for root in roots]
    return next((absolute(place) for place in places if os.path.exists(place)), None)


def _list_photos(place: Path, roots: list[Path]) -> list[Path]:
    """List the photos of a folder, or those that a text file names."""
    if place.is_dir():
        return [file for file in list_folder(place) if is_photo(file)]
    photos = []
    with errors_of(place):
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
    photos: Mapping[Path, tuple[Path, str | None]], legends: Mapping[Path, Legend], path: Path
) -> dict:
    """Read each photo's label file, by the legend of that file's folder, and its subset."""
    read, bare = [], set()
    for photo, (label, subset) in photos.items():
        size, (_, names, has_keypoints) = upright_size(photo), legends[label.parent]
        if not label.is_file():
            bare.add(photo)
        with errors_of(label):
            lines = [] if photo in bare else read_text(label).splitlines()
            read.append(
                LabelledPhoto(photo, *size, _boxes(lines, names, size, has_keypoints), subset)
            )
    others = {file for folder in legends for file in folder.glob('[!.]*.txt')}
    others -= {label for label, _ in photos.values()}
    orphans = [file for file in others if is_label(file) and not is_photo_list(file)]
    note_left_out(path, 'labels without a photo', orphans)
    categories = [dict(id=i, name=name) for i, name in enumerate(joined_names(legends.values()))]
    return assemble(_labelled(read, bare, path), categories, path)


def _labelled(photos: list[LabelledPhoto], bare: set[Path], path: Path) -> list[LabelledPhoto]:
    """Decide whether the ``bare`` photos, which have no label file, are empty or unlabelled."""
    if not bare:
        return photos
    if any(not photo.boxes and photo.path not in bare for photo in photos):
        note_left_out(path, 'empty photos have empty label files here, so those with none', bare)
        return [photo for photo in photos if photo.path not in bare]
    subsets = {photo.subset for photo in photos if photo.subset}
    divided = len(subsets) > 1
    for subset in ('train', 'val' if 'val' in subsets else 'test') if divided else (None,):
        part = [photo.path for photo in photos if not divided or photo.subset == subset]
        if len(missing := bare.intersection(part)) > MAX_BARE_SHARE * len(part):
            kind = f'{subset} photos' if subset else 'photos'
            raise ValueError(
                f'{path}: {len(missing):,} of its {len(part):,} {kind} have no '
                f'label file, such as {min(missing).name}, and may be empty or unlabelled: give '
                'each empty photo an empty .txt file, and move the unlabelled ones away'
            )
    logging.getLogger(__name__).warning(
        f'{path}: photos without a label file count as empty: {len(bare):,} of {len(photos):,}, '
        f'such as {min(bare).name}'
    )
    return photos


def _boxes(
    lines: Iterable[str], names: list[str], size: tuple[int, int], has_keypoints: bool
) -> list[dict]:
    boxes = []
    for number, line in enumerate(lines, start=1):
        if cells := line.split():
            with errors_of(f'line {number}, {line.strip()[:60]!r}'):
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
