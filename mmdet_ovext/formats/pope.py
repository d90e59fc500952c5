"""POPE's yes-or-no questions about COCO photos (Li et al., 2023), read as prompts."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from .annotations import Prompt
from .probes import Probe
from .records import FilePath, field, is_text

SPLITS = ('random', 'popular', 'adversarial')

_QUESTION = re.compile(r'Is there an? (.+) in the iman?ge ?\?', re.I)  # early files misspell it
_PHOTO = re.compile(r'(?:.*[^0-9])?([0-9]+)\.\w+')


@dataclass(frozen=True)
class Question:
    """One line of a POPE file, which ``where`` names for error messages."""

    file_name: str
    image_id: int
    name: str
    present: bool
    where: str


def pope_files(paths: Iterable[FilePath]) -> dict[str, Path]:
    """Return each split's file by name. A folder stands for POPE's three COCO files."""
    files: dict[str, Path] = {}
    for path in map(Path, paths):
        for file in [path / f'coco_pope_{s}.json' for s in SPLITS] if path.is_dir() else [path]:
            if not file.is_file():
                raise FileNotFoundError(f'{file}: no such file')
            if (name := file.stem.removeprefix('coco_pope_')) in files:
                raise ValueError(f'{file} and {files[name]} would both be the split {name!r}')
            files[name] = file
    return files


def read_pope(path: Path) -> list[Question]:
    """Read a file of JSON lines, each with ``image``, ``text`` and ``label``."""
    questions = []
    lines = path.read_text('utf-8-sig', errors='replace').split('\n')
    for number, line in enumerate(lines, start=1):
        if line.strip():
            where = f'{path}: line {number}'
            try:
                questions.append(_question(json.loads(line), where))
            except json.JSONDecodeError as error:
                raise ValueError(f'{where}: not one JSON object in UTF-8 ({error.msg})') from None
            except ValueError as error:
                raise ValueError(f'{where}: {error}') from None
    if not questions:
        raise ValueError(f'{path}: the file holds no question')
    return questions


def pope_probes(
    questions: Mapping[str, Sequence[Question]], dataset: dict, ann_path: FilePath
) -> tuple[list[Probe], dict[str, set[Prompt]], int]:
    """Turn the questions of each split into prompts on ``dataset``.

    POPE also took objects from captions, so a "yes" may have no box to find. It is skipped.

    Returns:
        The union of the splits, in the order of the data set; each split's prompts; and the number
        of distinct questions that were skipped.

    Raises:
        ValueError: A photo or class is not in the data set, or a "no" has a box there.
    """
    category_ids = {category['name']: category['id'] for category in dataset['categories']}
    files = {image['id']: image.get('file_name') for image in dataset['images']}
    boxed = {(box['image_id'], box['category_id']) for box in dataset['annotations']}
    splits: dict[str, set[Prompt]] = {name: set() for name in questions}
    asked, skipped = defaultdict(set), set()
    for split, prompts in splits.items():
        for question in questions[split]:
            where, name = question.where, question.name
            if question.image_id not in files:
                raise ValueError(
                    f'{where}: {question.file_name} is not in {ann_path}; POPE needs '
                    'instances_val2014.json, or available_only (--available-only) for a part of it'
                )
            if (file := files[question.image_id]) and _coco_id(str(file)) != question.image_id:
                raise ValueError(
                    f'{where}: image {question.image_id} of {ann_path} is {file}, not '
                    f"{question.file_name}; POPE needs COCO's own image ids"
                )
            if name not in category_ids:
                raise ValueError(f'{where}: {name!r} is not among the categories of {ann_path}')
            prompt = (question.image_id, category_ids[name])
            if question.present == (prompt in boxed):
                prompts.add(prompt)
                asked[question.image_id].add(category_ids[name])
            elif question.present:
                skipped.add(prompt)
            else:
                raise ValueError(f'{where}: the label is no, but {ann_path} has a {name} there')

    probes = []
    for image_id in (image['id'] for image in dataset['images'] if image['id'] in asked):
        ids = tuple(c for c in category_ids.values() if c in asked[image_id])
        probes.append(Probe(image_id, ids, tuple((image_id, c) in boxed for c in ids)))
    return probes, splits, len(skipped)


def _question(record: object, where: str) -> Question:
    if not isinstance(record, dict):
        raise ValueError('must be one JSON object: POPE files hold a question per line')
    image, text, label = (
        field(record, key, is_text, 'text').strip() for key in ('image', 'text', 'label')
    )
    if (image_id := _coco_id(image)) is None:
        raise ValueError(f"'image' must be a file name that ends in its COCO id, got {image!r}")
    if not (asked := _QUESTION.fullmatch(' '.join(text.split()))):
        raise ValueError(f"'text' must read 'Is there a ... in the image?', got {text!r}")
    if label.lower() not in ('yes', 'no'):
        raise ValueError(f"'label' must be yes or no, got {label!r}")
    return Question(image, image_id, asked[1], label.lower() == 'yes', where)


def _coco_id(file_name: str) -> int | None:
    return int(found[1]) if (found := _PHOTO.fullmatch(file_name)) else None
