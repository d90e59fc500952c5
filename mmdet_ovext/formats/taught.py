"""The file of ``ovext teach``: a few tensors for each name, tied to the model that they adjust."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from ..prompts import category_names, plain_name
from ..storage import atomic_write, check_version, digest, hash_file
from .records import FilePath, field, is_text

FORMAT_VERSION = 1  # it also covers the kernel's constants in models/owl/teaching.py
_KEY = 'mmdet_ovext_taught'  # of the metadata, which holds JSON
SIGNATURE = _KEY.encode()

Lessons = Mapping[str, Mapping[str, Tensor]]  # by name


@dataclass(frozen=True, eq=False)
class Taught:
    """What a model has been taught.

    Attributes:
        path: The file.
        digest: A hash of it.
        names: The classes, in the teacher's spelling.
        lessons: The tensors of each, under its plain name.
        model: The model's name or config, as it was given.
        weights: Likewise.
        identity: A hash of the model's weights, and the settings that make a name's query.
        seen: Hashes of the pixels of the photos that it learned from, and of such video files.
    """

    path: str
    digest: str
    names: tuple[str, ...]
    lessons: Lessons
    model: str
    weights: str
    identity: dict
    seen: frozenset[str]


def write_taught(path: FilePath, lessons: Lessons, record: dict) -> None:
    """Write the tensors of each name, with the other fields of :class:`Taught` in ``record``."""
    tensors = {
        f'{index}.{key}': value.detach().cpu().clone().contiguous()
        for index, lesson in enumerate(lessons.values())
        for key, value in lesson.items()
    }
    header = dict(format_version=FORMAT_VERSION, classes=list(lessons), **record)
    header.update(checksum=_checksum(tensors))
    with atomic_write(path) as file:
        file.write(save(tensors, {_KEY: json.dumps(header)}))


def read_taught(path: FilePath) -> Taught:
    """Read a file that ``ovext teach`` wrote.

    Raises:
        FileNotFoundError: There is no such file.
        ValueError: It is another kind of file, of another version, or damaged.
    """
    if not Path(path).is_file():
        raise FileNotFoundError(f'{path}: no such file')
    try:
        with safe_open(path, framework='pt', backend='pread') as file:
            record = json.loads((file.metadata() or {})[_KEY])
            version, tensors = record['format_version'], file.get_tensors()
    except (SafetensorError, KeyError, TypeError, ValueError):
        raise ValueError(f'{path}: damaged, or not a file of `ovext teach`') from None
    check_version(path, version, FORMAT_VERSION)
    if record.get('checksum') != _checksum(tensors):
        raise ValueError(f'{path}: damaged: its tensors are not those that were written')
    try:
        names = category_names(field(record, 'classes', lambda v: type(v) is list, 'a list'))
        lessons = {plain_name(name): _lesson(tensors, index) for index, name in enumerate(names)}
        return Taught(
            path=str(path),
            digest=hash_file(path)[:16],
            names=names,
            lessons=lessons,
            model=field(record, 'model', is_text, 'a name'),
            weights=field(record, 'weights', is_text, 'a place'),
            identity=field(record, 'identity', lambda v: type(v) is dict, 'an object'),
            seen=frozenset(map(str, field(record, 'seen', lambda v: type(v) is list, 'a list'))),
        )
    except ValueError as error:
        raise ValueError(f'{path}: {error}') from None


def _checksum(tensors: Mapping[str, Tensor]) -> str:
    return digest(part for key in sorted(tensors) for part in (key, tensors[key]))


def _lesson(tensors: Mapping[str, Tensor], index: int) -> dict[str, Tensor]:
    prefix = f'{index}.'
    lesson = {key.removeprefix(prefix): x for key, x in tensors.items() if key.startswith(prefix)}
    if not lesson or not all(x.isfinite().all() for x in lesson.values()):
        raise ValueError(f'the tensors of class {index} are missing or not finite')
    return lesson
