"""MegaDetector's output format, version 1.6, which Timelapse and AddaxAI read."""

import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from ..prompts import plain_name
from .detection_files import Box, Finding, json_list

SIGNATURE = rb'\A{"info": {"format_version": "1\.\d+", "detector": "mmdet_ovext '
TIMELAPSE_FLOOR = 0.03  # Timelapse drops boxes that score less, whatever the file says

_USUAL_IDS = dict(animal=1, person=2, vehicle=3)  # some tools take them for granted


class Entry(NamedTuple):
    """One input file.

    Attributes:
        file: Its path from the root folder, with forward slashes.
        findings: One for a photo, one per examined frame of a video, and none if it is unreadable.
        frame_rate: None for a photo, and 0 for an unreadable video.
        time: Its capture time.
        error: Why it, or a part of it, is unreadable.
    """

    file: str
    findings: Iterable[Finding]
    frame_rate: float | None
    time: datetime | None
    error: str | None


def megadetector_pieces(
    model: str, score_thr: float, names: Sequence[str], entries: Iterable[Entry]
) -> Iterator[str]:
    """Yield the text of the file, one input a line."""
    ids = _category_ids(names)
    # Timelapse starts its filter at the first, and takes all below the second for empty.
    thresholds = dict.fromkeys(
        ('typical_detection_threshold', 'conservative_detection_threshold'), score_thr
    )
    info = dict(format_version='1.6', detector=f'mmdet_ovext {model}', detector_metadata=thresholds)
    yield f'{{"info": {json.dumps(info)}'
    yield f',\n"detection_categories": {json.dumps(dict(zip(ids, names, strict=True)))}'
    yield from json_list('images', (_record(entry, ids) for entry in entries))
    yield '}\n'


def _category_ids(names: Sequence[str]) -> list[str]:
    usual = [_USUAL_IDS.get(plain_name(name)) for name in names]
    free = (number for number in itertools.count(1) if number not in usual)
    return [str(number or next(free)) for number in usual]


def _record(entry: Entry, ids: Sequence[str]) -> dict:
    frames, detections = [], []
    for image, boxes in entry.findings:
        frames.append(image.get('frame'))
        detections += [_detection(box, image, ids) for box in boxes]
    record: dict = dict(file=entry.file, detections=detections)
    if not frames:
        record.update(detections=None, failure=entry.error)
    elif entry.error:
        record.update(damaged=entry.error)
    if entry.frame_rate is not None:  # the validator wants both keys of a failed video too
        record.update(frame_rate=entry.frame_rate or -1.0, frames_processed=frames)
    if entry.time:  # as MegaDetector's --include_image_timestamp writes it
        record.update(datetime=entry.time.strftime('%Y:%m:%d %H:%M:%S'))
    return record


def _detection(box: Box, image: dict, ids: Sequence[str]) -> dict:
    sides = (image['width'], image['height']) * 2
    x1, y1, x2, y2 = (
        round(min(max(corner / side, 0.0), 1.0), 5)
        for corner, side in zip(box[:4], sides, strict=True)
    )
    bbox = [x1, y1, round(x2 - x1, 5), round(y2 - y1, 5)]
    detection = dict(category=ids[box.label], conf=float(f'{box.score:.6g}'), bbox=bbox)
    return dict(detection, frame_number=image['frame']) if 'frame' in image else detection
