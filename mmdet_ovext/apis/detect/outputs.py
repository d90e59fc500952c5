"""Write the files of a finished run of ``detect``, from its journal."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePath

from ...formats import FilePath, megadetector
from ...formats.detection_files import (
    COCO_SIGNATURE,
    CSV_SIGNATURE,
    Finding,
    coco_pieces,
    csv_pieces,
)
from ...formats.detections import FORMAT_VERSION
from ...media.exif import group_bursts
from ...media.video import is_video
from ...storage import write_together
from .run import DetectionRun, Source
from .summary import SIGNATURE, Totals, describe_burst, describe_file, printable

logger = logging.getLogger(__name__)

RESULTS_FILE, TABLE_FILE, SUMMARY_FILE = 'detections.json', 'detections.csv', 'summary.txt'
MEGADETECTOR_FILE = 'megadetector.json'


def output_signatures(format: str | None) -> dict[str, bytes]:
    """Return the signature of each file that a run writes, by name."""
    if format not in (None, 'megadetector'):
        raise ValueError(f"the format must be 'megadetector' or None, got {format!r}")
    usual = {RESULTS_FILE: COCO_SIGNATURE, TABLE_FILE: CSV_SIGNATURE, SUMMARY_FILE: SIGNATURE}
    return {**usual, MEGADETECTOR_FILE: megadetector.SIGNATURE} if format else usual


def common_folder(inputs: Sequence[FilePath]) -> str:
    """Return the deepest folder that holds all inputs, or is the one input. Links are kept."""
    paths = map(os.path.abspath, inputs or [os.curdir])
    return os.path.commonpath([x if os.path.isdir(x) else os.path.dirname(x) for x in paths])


def write_outputs(
    run: DetectionRun, sources: Sequence[Source], totals: Totals, out_dir: Path, root: str | None
) -> None:
    """Write them all or none. MegaDetector's file is written if its paths have a ``root``."""
    names, bursts = run.request.names, _number_bursts(sources)

    def findings(some: Iterable[Source] = sources) -> Iterator[Finding]:
        return (finding for source in some for finding in run.findings(source))

    def summary() -> Iterator[str]:
        yield from totals.lines()
        if bursts:
            yield ''
            yield from (describe_burst(burst, findings(burst), names) for burst in bursts)
        yield ''
        for source in sources:
            yield from describe_file(source, run.findings(source), names)
            if source.error:
                yield source.error

    totals.bursts.update(any(boxes for _, boxes in findings(burst)) for burst in bursts)
    files = {
        RESULTS_FILE: coco_pieces(_info(run, sources, totals), names, findings),
        TABLE_FILE: csv_pieces(names, findings(), timed=bool(bursts)),
        SUMMARY_FILE: (f'{printable(line)}\n' for line in summary()),
    }
    if root:
        files[MEGADETECTOR_FILE] = _megadetector(run, sources, root)
    write_together({out_dir / name: pieces for name, pieces in files.items()})


def _number_bursts(sources: Iterable[Source]) -> list[list[Source]]:
    photos = {source.path: source for source in sources if source.count}
    times = {path: photo.time for path, photo in photos.items() if photo.time}
    bursts = [[photos[path] for path in paths] for paths in group_bursts(times)]
    for number, burst in enumerate(bursts, start=1):
        for photo in burst:
            photo.burst = number
    return bursts


def _info(run: DetectionRun, sources: Iterable[Source], totals: Totals) -> dict:
    request = run.request
    settings = dict(
        run.inferencer.settings, per_class=request.per_class, score_thr=request.score_thr
    )
    settings.update(request.extras, **({'one_box': True} if request.one_box else {}))
    if calibration := request.calibration:
        unit = 'alarms_per_day' if calibration.alarms_per_day else 'alarm_rate'
        settings.update({'calibration': calibration.path, unit: getattr(calibration, unit)})
    info: dict = dict(format_version=1, settings=settings, unreadable=totals.unreadable)
    if totals.passed_over:
        info.update(passed_over=totals.passed_over)
    if totals.frames:
        visits = [
            dict(video=str(source.path), category_id=label + 1, start=start, end=end, score=best)
            for source in sources
            for label, start, end, best in source.visits
        ]
        settings.update(frame_stride=run.stride)
        info.update(format_version=FORMAT_VERSION, damaged=totals.damaged, visits=visits)
    return info


def _megadetector(run: DetectionRun, sources: Iterable[Source], root: str) -> Iterator[str]:
    threshold = run.request.score_thr
    assert threshold is not None
    if threshold < (floor := megadetector.TIMELAPSE_FLOOR):
        logger.warning('Timelapse drops boxes under %g, and the threshold is %g', floor, threshold)
    entries = (
        megadetector.Entry(
            PurePath(os.path.relpath(source.path, root)).as_posix(),
            run.findings(source),
            source.fps if is_video(source.path) else None,
            source.time,
            source.error,
        )
        for source in sources
    )
    model = PurePath(run.inferencer.settings['model']).name
    return megadetector.megadetector_pieces(model, threshold, run.request.names, entries)
