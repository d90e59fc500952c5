"""COCO results lists, in which ``category_id`` is the class that was asked for."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from .annotations import ImageId, Prompt
from .detections import translate_detections
from .outputs import atomic_write
from .records import (
    FilePath,
    box_field,
    check_records,
    field,
    is_number,
    read_json,
    reference_field,
)


@dataclass(frozen=True, slots=True)
class Answer:
    """What a detector returned for one prompt, that is, one class in one image.

    Attributes:
        image_id: The image.
        category_id: The class asked for.
        scores: (D,) float64, falling.
        boxes_xywh: (D, 4) float64, in the same order. Scoring a negative prompt needs no boxes,
            so it may leave them out.
    """

    image_id: ImageId
    category_id: int
    scores: np.ndarray
    boxes_xywh: np.ndarray | None

    @property
    def prompt(self) -> Prompt:
        """The image id and the category id."""
        return self.image_id, self.category_id

    @classmethod
    def from_rows(cls, image_id: ImageId, category_id: int, rows: np.ndarray | list) -> 'Answer':
        """Build from rows of x, y, width, height and score. Tied scores keep their order."""
        table = np.asarray(rows, dtype=np.float64).reshape(-1, 5)
        order = np.argsort(-table[:, 4], kind='stable')
        return cls(image_id, category_id, table[order, 4], table[order, :4])


def split_answers(image_id: ImageId, category_ids: Sequence[int], rows: np.ndarray) -> list[Answer]:
    """Split an image's (D, 6) rows of xyxy box, score and label. Labels index ``category_ids``."""
    table = rows[np.argsort(rows[:, 5], kind='stable')].astype(np.float64)
    table[:, 2:4] -= table[:, :2]
    parts = np.split(table[:, :5], np.searchsorted(table[:, 5], range(1, len(category_ids))))
    return [Answer.from_rows(image_id, *pair) for pair in zip(category_ids, parts, strict=False)]


def read_results(
    path: FilePath, dataset: dict, ann_path: FilePath, *, per_class: bool = True
) -> tuple[dict, dict[Prompt, Answer]]:
    """Read a detector's boxes on ``dataset``, which was read from ``ann_path``.

    The file is a COCO results list, or a COCO data set with scores and ids of its own, which
    :func:`translate_detections` maps by name. With ``per_class``, a run that says it asked for
    its classes in one prompt is refused.

    Returns:
        The part of ``dataset`` that the detector ran on (all of it, for a list), and the answer
        to each (image id, category id) that has a box.

    Raises:
        FileNotFoundError: There is no such file.
        ValueError: A record has an unknown id, a malformed box or a score that is not finite.
    """
    records, where = read_json(path), f'{path}: results'
    if isinstance(records, dict) and 'annotations' in records:
        dataset, records = translate_detections(records, path, dataset, ann_path, per_class)
        where = f'{path}: annotations'
    image_ids = {image['id'] for image in dataset['images']}
    category_ids = {category['id'] for category in dataset['categories']}
    among_images, among_categories = f'the images of {ann_path}', f'the categories of {ann_path}'
    rows = defaultdict(list)

    def add(record: dict) -> None:
        image_id = reference_field(record, 'image_id', image_ids, among_images)
        category_id = reference_field(record, 'category_id', category_ids, among_categories)
        score = field(record, 'score', is_number, 'a finite number, not NaN or text')
        rows[image_id, category_id].append((*box_field(record), score))

    check_records(records, where, add)
    return dataset, {prompt: Answer.from_rows(*prompt, found) for prompt, found in rows.items()}


def write_results(path: FilePath, answers: Iterable[Answer]) -> None:
    """Write a COCO results list, one box at a time and with every digit."""
    with atomic_write(path) as file:
        file.write(b'[')
        separator = b'\n'
        for answer in answers:
            assert answer.boxes_xywh is not None
            prompt = {'image_id': answer.image_id, 'category_id': answer.category_id}
            for box, score in zip(answer.boxes_xywh.tolist(), answer.scores.tolist(), strict=True):
                file.write(separator + json.dumps({**prompt, 'bbox': box, 'score': score}).encode())
                separator = b',\n'
        file.write(b'\n]\n')
