"""The work of ``ovext detect``: photos and videos in; tables, pictures and a summary out."""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from ...formats import FilePath, read_json
from ...formats.detection_files import COCO_OPENING, CSV_OPENING, Finding, coco_pieces, csv_pieces
from ...media.footage import check_stride, distinct_files, progress_bar
from ...prompts import Classes, class_names
from ...storage import (
    OUTPUT_MARKER,
    Journal,
    PictureFolder,
    refuse_foreign,
    refuse_overwriting,
    write_together,
)
from ..inference.inferencer import OVInferencer, check_threshold
from .run import DetectionRun, Source
from .summary import OPENING, Totals, describe_file, printable, say

RESULTS_FILE, TABLE_FILE, SUMMARY_FILE = 'detections.json', 'detections.csv', 'summary.txt'
_OPENINGS = {RESULTS_FILE: COCO_OPENING, TABLE_FILE: CSV_OPENING, SUMMARY_FILE: OPENING}
JOURNAL_FILE = 'unfinished.journal'
PICTURES_FOLDER = 'drawn'


def run_detection(
    inputs: FilePath | Iterable[FilePath],
    classes: Classes,
    out_dir: FilePath,
    *,
    model: FilePath,
    per_class: bool = False,
    score_thr: float | None = None,
    calibration: FilePath | None = None,
    frame_stride: int = 1,
    draw: bool = True,
    **model_options: Any,
) -> Totals:
    """Detect the classes in every photo and video, one image at a time, printing what each holds.

    Inputs, classes and the output folder are checked before the model loads. A file that cannot
    be read is reported on stderr; the rest go on. If a run was killed, the same call continues it.

    Args:
        inputs: Files and folders. A file that is reached twice is done once.
        classes: As for a call of :class:`OVInferencer`.
        out_dir: Receives the outputs, in place of those of an earlier, finished run.
        model: As for :class:`OVInferencer`.
        per_class: As for a call of :class:`OVInferencer`.
        score_thr: Likewise.
        calibration: Likewise.
        frame_stride: Likewise.
        draw: Whether to write drawn pictures and videos.
        **model_options: The other arguments of :class:`OVInferencer`.

    Raises:
        ValueError: If an argument is unusable, or ``out_dir`` holds an unfinished run with other
            settings or a file of the user's under the name of an output.
        OSError: If an input is missing or an output cannot be written.
    """
    names = class_names(classes)
    calibrated = check_threshold(names, per_class, score_thr, calibration)
    check_stride(frame_stride)
    files, out_dir = distinct_files(inputs), Path(out_dir)
    if out_dir.exists() and not out_dir.is_dir():
        raise ValueError(f'{out_dir}: the output folder is a file')
    outputs = [out_dir / name for name in (*_OPENINGS, JOURNAL_FILE)]
    others = [classes if isinstance(classes, os.PathLike) else None, calibration]
    check_outputs([*files, *others], outputs, out_dir / PICTURES_FOLDER)
    for name, opening in _OPENINGS.items():
        refuse_foreign(out_dir / name, opening)

    inferencer = OVInferencer(model, **model_options)
    score_thr = inferencer.threshold(score_thr, calibrated)
    asked: dict = dict(per_class=per_class, score_thr=score_thr)
    predict = partial(inferencer.predict, names=names, calibration=calibrated, **asked)
    # A calibration's order of classes is the one in which the model is asked.
    decisive = dict(inferencer.fingerprint, **asked, classes=names, frame_stride=frame_stride)
    decisive.update(calibrated_classes=calibrated.classes if calibrated else None)
    settings = dict(inferencer.settings, **asked)
    if calibrated:
        settings.update(calibration=calibrated.path, alarm_rate=calibrated.alarm_rate)

    with Journal(out_dir / JOURNAL_FILE, decisive) as journal:
        if len(journal):
            say(f'Continuing the unfinished run in {out_dir}')
        pictures = PictureFolder(out_dir / PICTURES_FOLDER / OUTPUT_MARKER, '*.jpg', '*.mp4')
        run = DetectionRun(journal, predict, names, frame_stride, pictures, draw)
        sources, totals = _process(run, files)
        _write_outputs(run, sources, totals, settings, out_dir)
        pictures.remove_stale()
        journal.finish()
    for line in totals.lines(score_thr):
        say(line)
    written = [RESULTS_FILE, TABLE_FILE, SUMMARY_FILE, *[f'{PICTURES_FOLDER}/'] * draw]
    say(f'Wrote to {out_dir}: {", ".join(written)}')
    return totals


def detect_photos(
    inputs: FilePath | Iterable[FilePath], classes: Classes, out_dir: FilePath, **options: Any
) -> dict:
    """Call :func:`run_detection`, and return the COCO data set that it wrote, all in memory."""
    run_detection(inputs, classes, out_dir, **options)
    return read_json(Path(out_dir, RESULTS_FILE))


def check_outputs(inputs: Iterable[FilePath | None], files: Sequence[Path], pictures: Path) -> None:
    """Refuse output files and a folder of pictures that would replace something of the user's."""
    for file in files:
        if file.is_dir():
            raise ValueError(f'{file}: the output file is a folder')
    if any(pictures.glob('*')) and not (pictures / OUTPUT_MARKER).exists():
        raise ValueError(f'{pictures} holds files that ovext did not write: choose another output')
    refuse_overwriting(filter(None, inputs), *files, pictures)


def _process(run: DetectionRun, files: Sequence[Path]) -> tuple[list[Source], Totals]:
    sources, totals, next_id = [], Totals(), 1
    with progress_bar(files, run.stride) as bar:
        for path in files:
            sources.append(source := run.process(path, next_id, bar.update))
            next_id += max(1, source.count)
            totals.add(source, run.findings(source), run.names)
            for line in describe_file(source, run.findings(source), run.names):
                say(line)
            if source.error:
                say(source.error if source.count else f'skipped {source.error}', error=True)
    return sources, totals


def _write_outputs(
    run: DetectionRun, sources: Sequence[Source], totals: Totals, settings: dict, out_dir: Path
) -> None:
    def findings() -> Iterator[Finding]:
        return (finding for source in sources for finding in run.findings(source))

    def summary() -> Iterator[str]:
        yield from totals.lines(settings['score_thr'])
        yield ''
        for source in sources:
            yield from describe_file(source, run.findings(source), run.names)
            if source.error:
                yield source.error

    info: dict = dict(settings=settings, unreadable=totals.unreadable)
    if totals.frames:
        info.update(settings=dict(settings, frame_stride=run.stride), damaged=totals.damaged)
    write_together(
        {
            out_dir / RESULTS_FILE: coco_pieces(info, run.names, findings),
            out_dir / TABLE_FILE: csv_pieces(run.names, findings()),
            out_dir / SUMMARY_FILE: (f'{printable(line)}\n' for line in summary()),
        }
    )
