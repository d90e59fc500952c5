"""The work of ``ovext calibrate``: empty images in, a threshold for a false-alarm rate out."""

import itertools
import json
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from ..evaluation.alarm_rate import CONFIDENCE, alarm_threshold, alarms_allowed, images_needed
from ..formats import FilePath
from ..formats.calibration import FORMAT_VERSION
from ..formats.detection_files import Box
from ..media.footage import Footage, distinct_files, progress_bar
from ..media.video import Frame, clock
from ..prompts import Classes, class_names
from ..storage import OUTPUT_MARKER, Journal, PictureFolder, digest, write_together
from ..visualization.boxes import draw_detections, to_jpeg
from .detect.command import check_outputs
from .detect.run import picture_name, to_boxes, to_instances
from .detect.summary import say
from .inference.inferencer import OVInferencer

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

    def __iter__(self) -> Iterator[tuple[str, Path, Frame]]:
        """Yield a hash of each new picture's pixels, its file and the frame."""
        seen = set()
        for path in self.files:
            for frame in (footage := Footage(path, gap=self.gap)):
                if (key := digest([torch.from_numpy(frame.image)])) in seen:
                    self.counts['duplicates'] += 1
                    continue
                seen.add(key)
                self.counts['frames' if frame.place else 'photos'] += 1
                yield key, path, frame
            if footage.error:
                self.unreadable.append(dict(file_name=str(path), error=footage.error))

    def report_unreadable(self) -> None:
        for problem in self.unreadable:
            say(f'not counted: {problem["error"]}', error=True)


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
    names = class_names(classes)
    if not 0 < frame_gap < math.inf:
        raise ValueError(f'the frame gap must be a number of seconds above 0, got {frame_gap}')
    files, out = distinct_files(inputs), Path(out_file)
    journal_file, folder = out.parent / f'{out.name}.journal', out.parent / f'{out.stem}-highest'
    others = [classes if isinstance(classes, os.PathLike) else None, model_options.get('weights')]
    check_outputs([*files, *others, model], [out, journal_file], folder)
    _require_enough(EmptyImages(files, frame_gap), alarm_rate)

    inferencer = OVInferencer(model, **model_options)
    asked = dict(classes=list(names), per_class=per_class)
    with Journal(journal_file, dict(inferencer.fingerprint, **asked)) as journal:
        images = EmptyImages(files, frame_gap)
        scores, suspects = _score(images, inferencer, names, per_class, journal)
        images.report_unreadable()
        threshold = alarm_threshold(scores, alarm_rate)
        pictures = PictureFolder(folder / OUTPUT_MARKER, '*.jpg')
        record = dict(
            format_version=FORMAT_VERSION,
            score_thr=threshold,
            alarm_rate=alarm_rate,
            confidence=CONFIDENCE,
            **asked,
            model=inferencer.settings['model'],
            weights=inferencer.settings['weights'],
            fingerprint=inferencer.fingerprint,
            images=dict(images.counts, alarms=sum(score > threshold for score in scores)),
            frame_gap=frame_gap,
            unreadable=images.unreadable,
            highest=[_show(*entry, names, pictures) for entry in enumerate(suspects, start=1)],
        )
        write_together({out: [json.dumps(record, indent=2), '\n']})
        pictures.remove_stale()
        journal.finish()
    for line in _report(record, out, folder, inferencer.score_thr):
        say(line)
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
    images: EmptyImages,
    inferencer: OVInferencer,
    names: tuple[str, ...],
    per_class: bool,
    journal: Journal,
) -> tuple[list[float], list[_Suspect]]:
    """Return the highest score in each image, and the images with the highest of all, drawn."""
    scores: list[float] = []
    suspects: list[_Suspect] = []
    with progress_bar(images.files, gap=images.gap) as bar:
        for key, path, frame in images:
            if not (stored := journal.get(key)):
                sample = inferencer.predict(frame.image, names, per_class=per_class, score_thr=0)
                best = max(to_boxes(sample.pred_instances), key=lambda box: box.score, default=None)
                journal.put(key, stored := json.dumps(best).encode())
            box = Box(*row) if (row := json.loads(stored)) else None
            scores.append(box.score if box else 0.0)
            if box and (len(suspects) < NUM_SHOWN or box.score > suspects[-1].box.score):
                jpeg = to_jpeg(draw_detections(frame.image, to_instances([box], names)))
                suspects.append(_Suspect(box, path, frame.place, jpeg))
                suspects = sorted(suspects, key=lambda suspect: -suspect.box.score)[:NUM_SHOWN]
            bar.update(sum(images.counts.values()) - bar.n)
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


def _report(record: dict, out: Path, folder: Path, default_thr: float) -> Iterator[str]:
    counts = record['images']
    yield (
        f'Threshold {record["score_thr"]:.4g}: with {CONFIDENCE:.0%} confidence, at most '
        f'{100 * record["alarm_rate"]:g}% of empty images get any box.'
    )
    yield (
        f'Empty images: {counts["photos"]:,} photos and {counts["frames"]:,} video frames, '
        f'{counts["alarms"]:,} of them above it. Duplicates left out: {counts["duplicates"]:,}.'
    )
    if not counts['alarms'] and record['score_thr']:
        yield 'The highest-scoring image sets it. With more images it would usually be lower.'
    if record['score_thr'] < default_thr:
        yield (
            f"It is below the model's own {default_thr:g}, so an image that holds a class may get "
            'many stray boxes. To count or locate objects, detect without the calibration: a '
            'higher threshold keeps the rate too.'
        )
    yield 'This is a rate per image, for images like these: the same scenes, light and weather.'
    if counts['frames']:
        yield (
            f'It takes frames {record["frame_gap"]:g} s apart to be independent. If the scene '
            'changes more slowly than that, the true rate may be higher: raise --frame-gap.'
        )
    if record['highest']:
        yield f'Highest scores, drawn in {folder}. Remove an image only if it does hold a class:'
    for entry in record['highest']:
        time = f' at {clock(entry["seconds"])}' if 'seconds' in entry else ''
        yield f'  {entry["score"]:.3f} {entry["class"]}: {entry["file_name"]}{time}'
    yield f'Wrote {out}: pass it to `ovext detect` as --calibration'
