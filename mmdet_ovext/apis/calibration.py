"""The work of ``ovext calibrate``: empty images in, a threshold for a false-alarm rate out."""

import itertools
import json
import logging
import os
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ..evaluation.alarm_rate import CONFIDENCE, alarm_threshold, alarms_allowed, images_needed
from ..formats import FilePath
from ..formats.calibration import FORMAT_VERSION, SIGNATURE
from ..formats.detection_files import Box
from ..formats.thresholds import with_margin
from ..media.footage import count_images, list_files
from ..media.video import Frame
from ..prompts import Classes
from ..storage import (
    JOURNAL_SIGNATURE,
    OUTPUT_MARKER,
    Journal,
    PictureFolder,
    check_outputs,
    picture_name,
    write_together,
)
from ..visualization.boxes import draw_detections, to_jpeg
from .inference.boxes import to_boxes, to_instances
from .inference.defaults import model_options
from .inference.empty_images import FRAME_GAP, EmptyImages, check_gap
from .inference.inferencer import OVInferencer
from .inference.loop import ImageLoop, open_journal
from .inference.request import Request, make_request

logger = logging.getLogger(__name__)

NUM_SHOWN = 8


class _Suspect(NamedTuple):
    box: Box
    path: Path
    place: dict
    jpeg: bytes


def calibrate(
    inputs: FilePath | Iterable[FilePath],
    classes: Classes | None,
    alarm_rate: float,
    out_file: FilePath,
    *,
    per_class: bool | None = None,
    ignore: Classes | None = None,
    taught: FilePath | None = None,
    min_object: float | None = None,
    frame_gap: float = FRAME_GAP,
    **options: Any,
) -> dict:
    """Choose the threshold at which at most ``alarm_rate`` of empty images get any box.

    The images are counted before the model loads. If a run was killed, the same call continues it.

    Args:
        inputs: Photos, videos and folders that hold none of the classes.
        classes: As for a call of :class:`OVInferencer`.
        alarm_rate: A fraction, which holds with 95% confidence for images like these.
        out_file: Receives the calibration. The highest-scoring images go in a folder beside it.
        per_class: As for a call of :class:`OVInferencer`.
        ignore: Likewise.
        taught: Likewise. The photos and videos that it learned from do not count.
        min_object: Likewise.
        frame_gap: Seconds between the frames that are taken from a video.
        **options: The arguments of :class:`OVInferencer`.

    Returns:
        The content of the file.

    Raises:
        ValueError: If an argument is unusable, or there are too few images for the rate.
        OSError: If an input is missing or an output cannot be written.
    """
    request = make_request(
        classes, per_class, 0, ignore=ignore, taught=taught, min_object=min_object
    )
    options = model_options(request, **options)
    check_gap(frame_gap)
    alarm_rate, frame_gap = float(alarm_rate), float(frame_gap)  # JSON takes no NumPy number
    listing, out = list_files(inputs), Path(out_file)
    journal_file, folder = out.parent / f'{out.name}.journal', out.parent / f'{out.stem}-highest'
    others = [classes if isinstance(classes, os.PathLike) else None, taught]
    outputs = {out: SIGNATURE, journal_file: JOURNAL_SIGNATURE}
    check_outputs(
        outputs,
        [*listing.files, *others, options['model'], options.get('weights')],
        pictures=folder,
    )
    learned = request.taught.seen if request.taught else frozenset()
    _require_enough(EmptyImages(listing.files, frame_gap, learned), alarm_rate)

    inferencer = OVInferencer(**options)
    request = inferencer.accept(request)
    inferencer.check_tiles(listing.files, request)
    asked = dict(classes=list(request.names), per_class=request.per_class, **request.extras)
    settings = dict(inferencer.fingerprint, **asked, one_box=request.one_box)
    with open_journal(journal_file, settings) as journal:
        request = request.as_begun(journal.settings)
        images = EmptyImages(listing.files, frame_gap, learned)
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
            best_name=request.one_box,
            **({'taught_file': _relative(taught, out.parent)} if taught else {}),
            model=inferencer.settings['model'],
            weights=inferencer.settings['weights'],
            model_thr=inferencer.score_thr,
            fingerprint=inferencer.fingerprint,
            reference=inferencer.reference_answer(request),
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


def _relative(path: FilePath, folder: Path) -> str:
    try:
        return os.path.relpath(os.path.realpath(path), os.path.realpath(folder))
    except ValueError:  # on another drive of Windows
        return os.path.realpath(path)


def _require_enough(images: EmptyImages, alarm_rate: float) -> None:
    count = sum(1 for _ in itertools.islice(images, images_needed(alarm_rate)))
    try:
        alarms_allowed(count, alarm_rate)
    except ValueError as error:
        images.report_unreadable()
        notes = [str(error)]
        if duplicates := images.counts['duplicates']:
            notes.append(f'{duplicates:,} more repeat one of those')
        if images.counts.get('taught'):
            notes.append(f'{images.counts["taught"]:,} more were used to teach the model')
        if images.counts['frames']:
            notes.append(f'a video gives one every {images.gap:g} s (--frame-gap)')
        raise ValueError(f'{"; ".join(notes)}: add images, or allow a higher rate') from None


def _score(
    images: EmptyImages, inferencer: OVInferencer, request: Request, journal: Journal
) -> tuple[list[float], list[_Suspect]]:
    """Return the highest score in each image, and the images with the highest of all, drawn."""

    def ask(image: tuple[Path, Frame]) -> bytes:
        found = inferencer.predict(image[1], request).pred_instances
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
