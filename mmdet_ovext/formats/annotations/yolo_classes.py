"""The names behind YOLO's class numbers, which may differ from one folder of labels to the next."""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from ...prompts.files import YAML_SUFFIXES, read_text, read_yaml, yolo_names
from ..records import FilePath
from .folders import subset_named

NAME_FILES = ('classes.txt', 'obj.names', 'classes.names', '_darknet.labels')


class Legend(NamedTuple):
    """How to read the rows of a folder's labels, according to ``file``."""

    file: Path
    names: list[str]
    has_keypoints: bool = False


@contextmanager
def errors_of(path: FilePath) -> Iterator[None]:
    """Put a path before the message of a ``ValueError``."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f'{path}: {error}') from None


def find_settings_file(folder: Path) -> Path | None:
    """Return the folder's ``data.yaml``, or its only other YAML file that has ``names``."""
    if (folder / 'data.yaml').is_file():
        return folder / 'data.yaml'
    files = sorted(file for file in folder.glob('[!.]*') if file.suffix.lower() in YAML_SUFFIXES)
    files = [file for file in files if re.search(rb'(?m)^\W*names\W*:', file.read_bytes())]
    if len(files) > 1:
        raise ValueError(f'{folder} describes several data sets: give {files[0]} or {files[1]}')
    return files[0] if files else None


def find_legends(root: Path, folders: Collection[Path]) -> dict[Path, Legend]:
    """Give each folder the nearest names above it, or else those that all the others agree on."""
    nearest = {folder: _nearest(root, folder) for folder in sorted(folders)}
    found = [legend for legend in nearest.values() if legend]
    for folder, legend in nearest.items():
        if not legend and len({tuple(other.names) for other in found}) != 1:
            raise ValueError(
                f'{folder if found else root}: YOLO labels need their class names, in a data.yaml '
                'or classes.txt'
            )
    return {folder: legend or found[0] for folder, legend in nearest.items()}


def check_legend(legend: Legend, folders: Iterable[Path]) -> None:
    """Refuse a ``data.yaml`` if a list beside the labels gives one of its names another number."""
    numbers = {name: number for number, name in enumerate(legend.names)}
    for own in filter(None, map(_read_name_file, sorted(folders))):
        for number, name in enumerate(own.names):
            if numbers.get(name, number) != number:
                raise ValueError(
                    f'{legend.file}: {name!r} is class {numbers[name]}, but {number} in '
                    f'{own.file}: remove the file that the labels do not follow'
                )


def joined_names(legends: Iterable[Legend]) -> list[str]:
    """Return the names of the topmost file, and then those that the others add."""
    first, *others = sorted(legends, key=lambda legend: (len(legend.file.parts), legend.file))
    known = set(first.names)
    added = (name for legend in others for name in legend.names if name not in known)
    return [*first.names, *dict.fromkeys(added)]


def _nearest(root: Path, labels: Path) -> Legend | None:
    """Look beside the labels and up to ``root``, then above it if it is a part of a data set."""
    top = root
    while subset_named(top.name) or top.name.lower() in ('labels', 'obj'):
        top = top.parent
    for folder in (parent for parent in (labels, *labels.parents) if parent.is_relative_to(top)):
        if file := find_settings_file(folder):
            with errors_of(file):
                return Legend(file, yolo_names(content := read_yaml(file)), 'kpt_shape' in content)
        if legend := _read_name_file(folder):
            return legend
    return None


def _read_name_file(folder: Path) -> Legend | None:
    for file in (folder / name for name in NAME_FILES):
        if file.is_file():
            with errors_of(file):  # a line's place is its class number, so none is skipped
                names = [line.strip() for line in read_text(file).rstrip().split('\n')]
                if '' in names:
                    raise ValueError(f'line {names.index("") + 1} is blank, and names no class')
                if any('\0' in name for name in names):
                    raise ValueError('not UTF-8 text: save it as UTF-8')
            return Legend(file, names)
    return None
