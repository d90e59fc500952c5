"""The work of ``ovext detect``: photos and videos in; tables, pictures and a summary out."""

import logging
import os
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

from ...formats import FilePath, read_json
from ...media.footage import check_stride, count_images, list_files
from ...prompts import Classes
from ...storage import (
    JOURNAL_SIGNATURE,
    OUTPUT_MARKER,
    PictureFolder,
    check_outputs,
)
from ..inference.defaults import model_options
from ..inference.inferencer import OVInferencer
from ..inference.loop import ImageLoop, open_journal
from ..inference.request import make_request
from .outputs import RESULTS_FILE, common_folder, output_signatures, write_outputs
from .run import DetectionRun
from .summary import Totals, describe_file

logger = logging.getLogger(__name__)

JOURNAL_FILE = 'unfinished.journal'
PICTURES_FOLDER, FRAMES_FOLDER = 'drawn', 'frames'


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
    save_frames: bool = False,
    format: str | None = None,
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
        save_frames: Save each examined frame of a video without boxes, as its ``file_name``.
        format: With ``'megadetector'``, also write the file that Timelapse reads.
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
    inputs = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs)
    listing, out_dir = list_files(inputs), Path(out_dir)
    signatures = {**output_signatures(format), JOURNAL_FILE: JOURNAL_SIGNATURE}
    root = common_folder(inputs) if format else None
    if save_frames:
        check_outputs({}, listing.files, pictures=out_dir / FRAMES_FOLDER)
    check_outputs(
        {out_dir / name: signature for name, signature in signatures.items()},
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
        ledger = out_dir / FRAMES_FOLDER / OUTPUT_MARKER
        frames = PictureFolder(ledger, '*.jpg') if save_frames else None
        run = DetectionRun(journal, inferencer, request, frame_stride, pictures, draw, frames)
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
        write_outputs(run, sources, totals, out_dir, root)
        for folder in filter(None, [pictures, frames]):
            folder.remove_stale()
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
