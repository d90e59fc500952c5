"""From the files that a user gives to the file that ``--calibration`` loads."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ...evaluation.alarm_rate import CONFIDENCE
from ...evaluation.bursts import LEAST_BURST
from ...formats import FilePath
from ...formats.calibration import FORMAT_VERSION, SIGNATURE
from ...media.footage import list_files
from ...prompts import Classes
from ...storage import (
    JOURNAL_SIGNATURE,
    OUTPUT_MARKER,
    PictureFolder,
    check_outputs,
    write_together,
)
from ..inference.defaults import model_options
from ..inference.empty_images import FRAME_GAP
from ..inference.inferencer import OVInferencer
from ..inference.loop import open_journal
from ..inference.request import make_request
from .per_day import PerDay
from .per_image import PerImage
from .suspects import Suspects


def calibrate(
    inputs: FilePath | Iterable[FilePath],
    classes: Classes | None,
    alarm_rate: float | None = None,
    out_file: FilePath | None = None,
    *,
    alarms_per_day: float | None = None,
    zones: Iterable[Any] | None = None,
    burst: float | None = None,
    per_class: bool | None = None,
    ignore: Classes | None = None,
    taught: FilePath | None = None,
    min_object: float | None = None,
    frame_gap: float | None = None,
    **options: Any,
) -> dict:
    """Choose the threshold that keeps false alarms under a rate, with 95% confidence.

    Too little footage is refused before the model loads. If a run was killed, the same call
    continues it.

    Args:
        inputs: Photos, videos and folders that hold none of the classes.
        classes: As for a call of :class:`OVInferencer`.
        alarm_rate: The share of images like these that may get any box.
        out_file: Receives the calibration. The highest-scoring images go in a folder beside it.
        alarms_per_day: Instead of ``alarm_rate``, the false visits that watching may start.
        zones: With that, the polygons in which visits count, as for ``watch``.
        burst: With that, the least size of a burst of false visits to allow for; by default 10.
        per_class: As for a call of :class:`OVInferencer`.
        ignore: Likewise.
        taught: Likewise. The photos and videos that it learned from do not count.
        min_object: Likewise.
        frame_gap: With ``alarm_rate``, seconds between the frames of a video; by default 5.
        **options: The arguments of :class:`OVInferencer`.

    Returns:
        The content of the file.

    Raises:
        ValueError: If an argument is unusable, or there is too little footage for the rate.
        OSError: If an input is missing or an output cannot be written.
    """
    request = make_request(
        classes, per_class, 0, ignore=ignore, taught=taught, min_object=min_object
    )
    options = model_options(request, **options)
    method = _method(alarm_rate, frame_gap, alarms_per_day, burst, zones)
    if out_file is None:
        raise ValueError('give out_file, which receives the calibration')
    listing, out = list_files(inputs), Path(out_file)
    journal_file, folder = out.parent / f'{out.name}.journal', out.parent / f'{out.stem}-highest'
    others = [classes if isinstance(classes, os.PathLike) else None, taught]
    check_outputs(
        {out: SIGNATURE, journal_file: JOURNAL_SIGNATURE},
        [*listing.files, *others, options['model'], options.get('weights')],
        pictures=folder,
    )
    method.check(listing.files, request.taught.seen if request.taught else ())

    inferencer = OVInferencer(**options)
    request = inferencer.accept(request)
    inferencer.check_tiles(listing.files, request)
    asked = dict(classes=list(request.names), per_class=request.per_class, **request.extras)
    settings = dict(inferencer.fingerprint, **asked, one_box=request.one_box, **method.settings)
    with open_journal(journal_file, settings) as journal:
        request, suspects = request.as_begun(journal.settings), Suspects(request.names)
        threshold, fields = method.fit(listing.files, inferencer, request, journal, suspects)
        pictures, views = PictureFolder(folder / OUTPUT_MARKER, '*.jpg'), fields.pop('views')
        record = dict(
            format_version=FORMAT_VERSION,
            score_thr=threshold,
            **method.promise,
            confidence=CONFIDENCE,
            **asked,
            best_name=request.one_box,
            **({'taught_file': _relative(taught, out.parent)} if taught else {}),
            model=inferencer.settings['model'],
            weights=inferencer.settings['weights'],
            model_thr=inferencer.score_thr,
            fingerprint=inferencer.fingerprint,
            reference=inferencer.reference_answer(request),
            **fields,
            passed_over=dict(listing.passed_over),
            highest=suspects.write(pictures),
            views=views,
        )
        write_together({out: [text := json.dumps(record, indent=2), '\n']})
        pictures.remove_stale()
        journal.finish()
    return json.loads(text)


def _method(
    alarm_rate: float | None,
    frame_gap: float | None,
    alarms_per_day: float | None,
    burst: float | None,
    zones: Iterable[Any] | None,
) -> PerImage | PerDay:
    if alarm_rate is not None and alarms_per_day is None:
        if burst is not None or zones:
            raise ValueError('--zone and --burst go with --alarms-per-day, not with --alarm-rate')
        return PerImage(alarm_rate, FRAME_GAP if frame_gap is None else frame_gap)
    if alarms_per_day is not None and alarm_rate is None:
        if frame_gap is not None:
            raise ValueError('--frame-gap goes with --alarm-rate, not with --alarms-per-day')
        return PerDay(alarms_per_day, LEAST_BURST if burst is None else burst, zones)
    raise ValueError('give either alarm_rate or alarms_per_day')


def _relative(path: FilePath, folder: Path) -> str:
    try:
        return os.path.relpath(os.path.realpath(path), os.path.realpath(folder))
    except ValueError:  # on another drive of Windows
        return os.path.realpath(path)
