"""Unknown boxes in the format of OV-DQUO's authors: a flat JSON list."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from ..storage import write_json
from .annotations import ImageId
from .records import (
    FilePath,
    box_field,
    check_records,
    field,
    is_number,
    read_json,
    reference_field,
)

_DEFAULTS = {'pseudo': 1, 'weight': 1}


class UnknownBox(NamedTuple):
    image_id: ImageId
    box: list[float]  # xyxy in pixels
    weight: float  # the probability that it holds an object


class Proposal(NamedTuple):
    image_id: ImageId
    box: list[float]  # xyxy in pixels
    score: float  # higher is better


def read_pseudo_labels(
    path: FilePath, image_ids: Collection, ann_path: FilePath
) -> list[UnknownBox]:
    """Read the unknown boxes of the images of ``ann_path``, less crowds and boxes with no area.

    Raises:
        FileNotFoundError: There is no such file.
        ValueError: A record is malformed, has a class, or refers to an unknown image.
    """

    def parse(record: dict) -> UnknownBox | None:
        record = dict(_DEFAULTS, **record)
        image_id = reference_field(record, 'image_id', image_ids, f'the images of {ann_path}')
        field(record, 'category_id', lambda v: v == -1, '-1, since an unknown box has no class')
        field(record, 'pseudo', lambda v: v != 0, 'other than 0')
        weight = field(record, 'weight', lambda v: is_number(v) and 0 <= v <= 1, 'from 0 to 1')
        x, y, width, height = box_field(record)
        if record.get('iscrowd') or width * height == 0:
            return None
        return UnknownBox(image_id, [x, y, x + width, y + height], weight)

    return [box for box in check_records(read_json(path), f'{path}: boxes', parse) if box]


def write_pseudo_labels(path: FilePath, boxes: Iterable[UnknownBox]) -> None:
    """Write the fields that the authors' loader reads."""
    fixed = {'category_id': -1, 'pseudo': 1, 'iscrowd': 0}
    write_json(path, [{**_place(box), **fixed, 'weight': round(box.weight, 6)} for box in boxes])


def read_proposals(path: FilePath, image_ids: Collection, ann_path: FilePath) -> list[Proposal]:
    """Read a COCO results list, such as FreeSOLO's, whatever classes it names.

    Raises:
        FileNotFoundError: There is no such file.
        ValueError: A record is malformed or refers to an unknown image.
    """

    def parse(record: dict) -> Proposal:
        image_id = reference_field(record, 'image_id', image_ids, f'the images of {ann_path}')
        x, y, width, height = box_field(record)
        score = field(record, 'score', lambda v: is_number(v) and v >= 0, 'a number from 0 up')
        return Proposal(image_id, [x, y, x + width, y + height], score)

    return check_records(read_json(path), f'{path}: boxes', parse)


def write_proposals(path: FilePath, proposals: Iterable[Proposal]) -> None:
    """Write a COCO results list without classes."""
    write_json(path, [{**_place(box), 'score': box.score} for box in proposals])


def _place(item: UnknownBox | Proposal) -> dict:
    left, top, right, bottom = (round(edge, 2) for edge in item.box)
    width, height = round(right - left, 2), round(bottom - top, 2)
    bbox = [left, top, width, height]
    return {'image_id': item.image_id, 'bbox': bbox, 'area': round(width * height, 2)}
