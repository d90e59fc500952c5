"""The work of ``ovext calibrate``: empty images in, a threshold for a false-alarm rate out."""

import itertools
import json
import logging
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

from ..evaluation.alarm_rate import CONFIDENCE, alarm_threshold, alarms_allowed, images_needed
from ..formats import FilePath
from ..formats.calibration import FORMAT_VERSION, SIGNATURE
from ..formats.detection_files import Box
from ..formats.thresholds import with_margin
from ..media.footage import Footage, count_images, list_files
from ..media.video import Frame
from ..prompts import Classes
from ..storage import (
    JOURNAL_SIGNATURE,
    OUTPUT_MARKER,
    Journal,
    PictureFolder,
    check_outputs,
    digest,
    picture_name,
    write_together,
)
from ..visualization.boxes import draw_detections, to_jpeg
from .inference.boxes import to_boxes, to_instances
from .inference.inferencer import OVInferencer
from .inference.loop import ImageLoop, Task, open_journal
from .inference.request import Request, make_request

logger = logging.getLogger(__name__)

FRAME_GAP = 5.0  # seconds
NUM_SHOWN = 8


class EmptyImages:
    """One pass over the photos and the sampled frames of some files, each picture once.

    Attributes:
        counts: Of the ``photos`` and ``frames`` given out, and of the ``duplicates`` left out.
        unreadable: The ``file_name`` and ``error`` of each file that could not be read whole.
    """

    def __init__(self, files: Sequence[Path], gap: float) -> None:
        self.files, self.gap = files, gap
        self.counts = dict(photos=0, frames=0, duplicates=0)
        self.unreadable: list[dict] = []

    def __iter__(self) -> Iterator[Task]:
        """Yield each new picture's file and frame, under a hash of its pixels."""
        seen = set()
        for path in self.files:
            for frame in (footage := Footage(path, gap=self.gap)):
                if (key := digest([torch.from_numpy(frame.image)])) in seen:
                    self.counts['duplicates'] += 1
                    continue
                seen.add(key)
                self.counts['frames' if frame.place else 'photos'] += 1
                yield Task(key, (path, frame))
            if footage.error:
                self.unreadable.append(dict(file_name=str(path), error=footage.error))

    def report_unreadable(self) -> None:
        for problem in self.unreadable:
            logger.warning('not counted: %s', problem['error'])


class _Suspect(NamedTuple):
    box: Box
    path: Path
    place: dict
    jpeg: bytes


def calibrate(
    inputs: FilePath | Iterable[FilePath],
    classes: Classes,
    alarm_rate: float,
    out_file: FilePath,
    *,
    model: FilePath,
    per_class: bool = False,
    frame_gap: float = FRAME_GAP,
    **model_options: Any,
) -> dict:
    """Choose the threshold at which at most ``alarm_rate`` of empty images get any box.

    The images are counted before the model loads. If a run was killed, the same call continues it.

    Args:
        inputs: Photos, videos and folders that hold none of the classes.
        classes: As for a call of :class:`OVInferencer`.
        alarm_rate: A fraction, which holds with 95% confidence for images like these.
        out_file: Receives the calibration. The highest-scoring images go in a folder beside it.
        model: As for :class:`OVInferencer`.
        per_class: As for a call of :class:`OVInferencer`.
        frame_gap: Seconds between the frames that are taken from a video.
        **model_options: The other arguments of :class:`OVInferencer`.

    Returns:
        The content of the file.

    Raises:
        ValueError: If an argument is unusable, or there are too few images for the rate.
        OSError: If an input is missing or an output cannot be written.
    """
    request = make_request(classes, per_class, score_thr=0)
    if not 0 < frame_gap < math.inf:
        raise ValueError(f'the frame gap must be a number of seconds above 0, got {frame_gap}')
    listing, out = list_files(inputs), Path(out_file)
    journal_file, folder = out.parent / f'{out.name}.journal', out.parent / f'{out.stem}-highest'
    others = [classes if isinstance(classes, os.PathLike) else None, model_options.get('weights')]
    outputs = {out: SIGNATURE, journal_file: JOURNAL_SIGNATURE}
    check_outputs(outputs, [*listing.files, *others, model], pictures=folder)
    _require_enough(EmptyImages(listing.files, frame_gap), alarm_rate)

    inferencer = OVInferencer(model, **model_options)
    request = inferencer.accept(request)
    asked = dict(classes=list(request.names), per_class=per_class)
    with open_journal(journal_file, dict(inferencer.fingerprint, **asked)) as journal:
        images = EmptyImages(listing.files, frame_gap)
        scores, suspects = _score(images, inferencer, request, journal)
        images.report_unreadable()
        threshold = with_margin(alarm_threshold(scores, alarm_rate))
        pictures = PictureFolder(folder / OUTPUT_MARKER, '*.jpg')
        record = dict(
            format_version=FORMAT_VERSION,
            score_thr=threshold,
            alarm_rate=alarm_rate,
            confidence=CONFIDENCE,
            **asked,
            model=inferencer.settings['model'],
            weights=inferencer.settings['weights'],
            model_thr=inferencer.score_thr,
            fingerprint=inferencer.fingerprint,
            reference=inferencer.reference_answer(request.names, per_class),
            images=dict(images.counts, alarms=sum(score > threshold for score in scores)),
            frame_gap=frame_gap,
            unreadable=images.unreadable,
            passed_over=dict(listing.passed_over),
            highest=[
                _show(*entry, request.names, pictures) for entry in enumerate(suspects, start=1)
            ],
        )
        write_together({out: [json.dumps(record, indent=2), '\n']})
        pictures.remove_stale()
        journal.finish()
    return record


def _require_enough(images: EmptyImages, alarm_rate: float) -> None:
    count = sum(1 for _ in itertools.islice(images, images_needed(alarm_rate)))
    try:
        alarms_allowed(count, alarm_rate)
    except ValueError as error:
        images.report_unreadable()
        notes = [str(error)]
        if duplicates := images.counts['duplicates']:
            notes.append(f'{duplicates:,} more repeat one of those')
        if images.counts['frames']:
            notes.append(f'a video gives one every {images.gap:g} s (--frame-gap)')
        raise ValueError(f'{"; ".join(notes)}: add images, or allow a higher rate') from None


def _score(
    images: EmptyImages, inferencer: OVInferencer, request: Request, journal: Journal
) -> tuple[list[float], list[_Suspect]]:
    """Return the highest score in each image, and the images with the highest of all, drawn."""

    def ask(image: tuple[Path, Frame]) -> bytes:
        found = inferencer.predict(image[1].image, request).pred_instances
        return json.dumps(next(iter(to_boxes(found[:1])), None)).encode()

    scores: list[float] = []
    suspects: list[_Suspect] = []
    with ImageLoop(journal, partial(count_images, images.files, gap=images.gap)) as loop:
        for (_, (path, frame)), answer in loop.run(images, ask):
            box = Box(*row) if (row := json.loads(answer)) else None
            scores.append(box.score if box else 0.0)
            if box and (len(suspects) < NUM_SHOWN or box.score > suspects[-1].box.score):
                jpeg = to_jpeg(draw_detections(frame.image, to_instances([box], request.names)))
                suspects.append(_Suspect(box, path, frame.place, jpeg))
                suspects = sorted(suspects, key=lambda suspect: -suspect.box.score)[:NUM_SHOWN]
    return scores, suspects


def _show(rank: int, suspect: _Suspect, names: Sequence[str], pictures: PictureFolder) -> dict:
    pictures.write(name := picture_name(rank, suspect.path, '.jpg'), suspect.jpeg)
    return {
        'file_name': str(suspect.path),
        **suspect.place,
        'class': names[suspect.box.label],
        'score': suspect.box.score,
        'picture': f'{pictures.folder.name}/{name}',
    }
