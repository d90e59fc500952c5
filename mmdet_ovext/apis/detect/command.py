"""The work of ``ovext detect``: photos and videos in; tables, pictures and a summary out."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from ...formats import FilePath, read_json
from ...formats.detection_files import (
    COCO_SIGNATURE,
    CSV_SIGNATURE,
    Finding,
    coco_pieces,
    csv_pieces,
)
from ...media.footage import check_stride, count_images, list_files
from ...prompts import Classes
from ...storage import (
    JOURNAL_SIGNATURE,
    OUTPUT_MARKER,
    PictureFolder,
    check_outputs,
    write_together,
)
from ..inference.defaults import model_options
from ..inference.inferencer import OVInferencer
from ..inference.loop import ImageLoop, open_journal
from ..inference.request import make_request
from .run import DetectionRun, Source
from .summary import SIGNATURE, Totals, describe_file, printable

logger = logging.getLogger(__name__)

RESULTS_FILE, TABLE_FILE, SUMMARY_FILE = 'detections.json', 'detections.csv', 'summary.txt'
JOURNAL_FILE = 'unfinished.journal'
PICTURES_FOLDER = 'drawn'
_SIGNATURES = {
    RESULTS_FILE: COCO_SIGNATURE,
    TABLE_FILE: CSV_SIGNATURE,
    SUMMARY_FILE: SIGNATURE,
    JOURNAL_FILE: JOURNAL_SIGNATURE,
}


def run_detection(
    inputs: FilePath | Iterable[FilePath],
    classes: Classes | None,
    out_dir: FilePath,
    *,
    per_class: bool | None = None,
    ignore: Classes | None = None,
    taught: FilePath | None = None,
    min_object: float | None = None,
    score_thr: float | None = None,
    calibration: FilePath | None = None,
    frame_stride: int = 1,
    draw: bool = True,
    on_file: Callable[[Iterable[str]], object] | None = None,
    **options: Any,
) -> Totals:
    """Detect the classes in every photo and video, one image at a time.

    Inputs, classes and the output folder are checked before the model loads. A file that cannot
    be read is logged as a warning; the rest go on. If a run was killed, the same call continues it.

    Args:
        inputs: Files and folders. A file that is reached twice is done once.
        classes: As for a call of :class:`OVInferencer`.
        out_dir: Receives the outputs, in place of those of an earlier, finished run.
        per_class: As for a call of :class:`OVInferencer`.
        ignore: Likewise.
        taught: Likewise.
        min_object: Likewise.
        score_thr: Likewise.
        calibration: Likewise.
        frame_stride: Likewise.
        draw: Save a picture or video with boxes for each input.
        on_file: Gets each file's lines of the summary as soon as that file is done.
        **options: The arguments of :class:`OVInferencer`, by default those of the calibration.

    Raises:
        ValueError: If an argument is unusable, or ``out_dir`` holds an unfinished run with other
            settings or a file of the user's under the name of an output.
        OSError: If an input is missing or an output cannot be written.
    """
    request = make_request(
        classes,
        per_class,
        score_thr,
        ignore=ignore,
        taught=taught,
        min_object=min_object,
        calibration=calibration,
    )
    check_stride(frame_stride)
    frame_stride = int(frame_stride)  # JSON takes no NumPy number
    options = model_options(request, **options)
    listing, out_dir = list_files(inputs), Path(out_dir)
    check_outputs(
        {out_dir / name: signature for name, signature in _SIGNATURES.items()},
        [
            *listing.files,
            classes if isinstance(classes, os.PathLike) else None,
            calibration,
            taught,
        ],
        pictures=out_dir / PICTURES_FOLDER,
    )
    inferencer = OVInferencer(**options)
    request = inferencer.accept(request)
    inferencer.check_tiles(listing.files, request)
    settings = dict(inferencer.fingerprint, **request.settings, frame_stride=frame_stride)

    with open_journal(out_dir / JOURNAL_FILE, settings) as journal:
        if len(journal):
            logger.info('Continuing the unfinished run in %s', out_dir)
        request = request.as_begun(journal.settings)
        pictures = PictureFolder(out_dir / PICTURES_FOLDER / OUTPUT_MARKER, '*.jpg', '*.mp4')
        run = DetectionRun(journal, inferencer, request, frame_stride, pictures, draw)
        sources, totals, next_id = [], Totals(request, listing.passed_over), 1
        with ImageLoop(journal, partial(count_images, listing.files, frame_stride)) as loop:
            for path in listing.files:
                sources.append(source := run.process(loop, path, next_id))
                next_id += max(1, source.count)
                totals.add(source, run.findings(source))
                if on_file:
                    on_file(describe_file(source, run.findings(source), request.names))
                if source.error:
                    logger.warning('%s' if source.count else 'skipped %s', source.error)
        _write_outputs(run, sources, totals, out_dir)
        pictures.remove_stale()
        journal.finish()
    return totals


def detect_photos(
    inputs: FilePath | Iterable[FilePath],
    classes: Classes | None,
    out_dir: FilePath,
    **options: Any,
) -> dict:
    """Call :func:`run_detection`, and return the COCO data set that it wrote, all in memory."""
    run_detection(inputs, classes, out_dir, **options)
    return read_json(Path(out_dir, RESULTS_FILE))


def _write_outputs(
    run: DetectionRun, sources: Sequence[Source], totals: Totals, out_dir: Path
) -> None:
    request = run.request

    def findings() -> Iterator[Finding]:
        return (finding for source in sources for finding in run.findings(source))

    def summary() -> Iterator[str]:
        yield from totals.lines()
        yield ''
        for source in sources:
            yield from describe_file(source, run.findings(source), request.names)
            if source.error:
                yield source.error

    settings = dict(
        run.inferencer.settings, per_class=request.per_class, score_thr=request.score_thr
    )
    settings.update(request.extras, **({'one_box': True} if request.one_box else {}))
    if calibration := request.calibration:
        settings.update(calibration=calibration.path, alarm_rate=calibration.alarm_rate)
    info: dict = dict(settings=settings, unreadable=totals.unreadable)
    if totals.passed_over:
        info.update(passed_over=totals.passed_over)
    if totals.frames:
        info.update(settings=dict(settings, frame_stride=run.stride), damaged=totals.damaged)
    write_together(
        {
            out_dir / RESULTS_FILE: coco_pieces(info, request.names, findings),
            out_dir / TABLE_FILE: csv_pieces(request.names, findings()),
            out_dir / SUMMARY_FILE: (f'{printable(line)}\n' for line in summary()),
        }
    )
