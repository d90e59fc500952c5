"""COCO results lists, in which ``category_id`` is the class that was asked for."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Annotated, Any, cast

import msgspec
import numpy as np

from ..storage import atomic_write
from .annotations import ImageId, Prompt
from .detections import translate_detections
from .records import (
    FilePath,
    box_field,
    check_records,
    field,
    is_number,
    parse_json,
    read_file,
    reference_field,
)

BOXES_PER_BATCH = 2**14
SIGNATURE = rb'\A\[\n({"image_id":|\])'  # of :func:`write_results`

_Side = Annotated[float, msgspec.Meta(ge=0)]


class _Box(msgspec.Struct, gc=False):
    """A record of the list. Its types admit nothing that the checks of a record would refuse."""

    image_id: ImageId
    category_id: int
    bbox: tuple[float, float, _Side, _Side]
    score: float


_decode_boxes = msgspec.json.Decoder(list[_Box]).decode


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
    its classes in one prompt is refused. Boxes of a parent category are left out.

    Returns:
        The part of ``dataset`` that the detector ran on (all of it, for a list), and the answer
        to each (image id, category id) that has a box.

    Raises:
        FileNotFoundError: There is no such file.
        ValueError: A record has an unknown id, a malformed box or a score that is not finite.
    """
    content = read_file(path)  # once: it may be a pipe
    where, texts = f'{path}: results', _record_texts(content)
    records = parse_json(content, path) if texts is None else None
    del content
    if isinstance(records, dict) and 'annotations' in records:
        dataset, records = translate_detections(records, path, dataset, ann_path, per_class)
        where = f'{path}: annotations'
    parents = dataset.get('parent_categories', [])
    images, categories = (
        {record['id']: index for index, record in enumerate(listed)}
        for listed in (dataset['images'], [*dataset['categories'], *parents])
    )
    among_images, among_categories = f'the images of {ann_path}', f'the categories of {ann_path}'

    def check(record: dict) -> _Box:
        image_id = reference_field(record, 'image_id', images, among_images)
        category_id = reference_field(record, 'category_id', categories, among_categories)
        score = field(record, 'score', is_number, 'a finite number, not NaN or text')
        return _Box(image_id, category_id, cast(Any, box_field(record)), score)

    if texts is None:
        parts = [_columns(check_records(records, where, check), images, categories)]
    else:
        parts = []
        for start in range(0, max(1, len(texts)), BOXES_PER_BATCH):
            batch = b'[%b]' % b','.join(texts[start : start + BOXES_PER_BATCH])
            try:
                parts.append(_columns(_decode_boxes(batch), images, categories))
            except (ValueError, KeyError):  # the checks name the fault, or accept an id of 7.0
                boxes = check_records(parse_json(batch, path), where, check, start)
                parts.append(_columns(boxes, images, categories))
    del records, texts
    prompts, rows = map(np.concatenate, zip(*parts, strict=True))
    del parts
    if parents:
        kept = prompts % len(categories) < len(dataset['categories'])
        prompts, rows = prompts[kept], rows[kept]
    return dataset, _group(prompts, rows, list(images), list(categories))


def _record_texts(content: bytes) -> list[msgspec.Raw] | None:
    """Cut a list in strict JSON into its records, unparsed: as dicts they take a kilobyte each.

    Returns None for any other file, which is :func:`parse_json`'s to read or to refuse.
    """
    try:
        if not content.isascii():
            content.decode()  # msgspec does not check the text that it skips
        return msgspec.json.decode(content, type=list[msgspec.Raw])
    except ValueError:
        return None


def _columns(boxes: list[_Box], images: dict, categories: dict) -> tuple[np.ndarray, np.ndarray]:
    """Return the number of each box's prompt, and (N, 5) rows of xywh and score."""
    width, rows = len(categories), np.empty((len(boxes), 5))
    prompts = [images[box.image_id] * width + categories[box.category_id] for box in boxes]
    numbers = chain.from_iterable([box.bbox for box in boxes])
    rows[:, :4] = np.fromiter(numbers, float, 4 * len(boxes)).reshape(-1, 4)
    rows[:, 4] = [box.score for box in boxes]
    return np.array(prompts, dtype=np.int64), rows


def _group(
    prompts: np.ndarray, rows: np.ndarray, image_ids: list[ImageId], category_ids: list[int]
) -> dict[Prompt, Answer]:
    order = np.argsort(prompts, kind='stable')
    starts = np.flatnonzero(np.diff(prompts[order], prepend=-1))
    answers = {}
    for places in np.split(order, starts)[1:]:
        image, category = divmod(int(prompts[places[0]]), len(category_ids))
        prompt = image_ids[image], category_ids[category]
        answers[prompt] = Answer.from_rows(*prompt, rows[places])
    return answers


def write_results(path: FilePath, answers: Iterable[Answer]) -> None:
    """Write a COCO results list, one box to a line and with every digit."""
    encode_lines = msgspec.json.Encoder().encode_lines
    with atomic_write(path) as file:
        file.write(b'[')
        separator = b'\n'
        for answer in answers:
            assert answer.boxes_xywh is not None
            image_id = msgspec.Raw(json.dumps(answer.image_id))  # a file's name may not be UTF-8
            record = partial(_Box, cast(Any, image_id), answer.category_id)
            boxes = map(record, answer.boxes_xywh.tolist(), answer.scores.tolist())
            if lines := encode_lines(boxes):
                file.write(separator + lines[:-1].replace(b'\n', b',\n'))
                separator = b',\n'
        file.write(b'\n]\n')
