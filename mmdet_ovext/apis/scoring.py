"""The background false-positive benchmark for any detector: its prompts out, its results in."""

import logging
from pathlib import Path
from typing import Any

from ..evaluation import GroundTruth, background_fp_metrics, format_scores
from ..formats import FilePath, ProbeSet, ProbeSource, read_probe_set
from ..formats.asked import SIGNATURE, write_asked
from ..storage import check_outputs, write_json
from .runs import read_run

__all__ = ['format_scores', 'open_probe_set', 'score_results', 'write_probes']

logger = logging.getLogger(__name__)

SCORES_SIGNATURE = rb'\A{"AP": [^,]+, "AP50": [^,]+, "AP_federated": '


def open_probe_set(source: ProbeSource, *, with_files: bool = True) -> ProbeSet:
    """Read a benchmark's prompts, and warn of what was left out."""
    data = read_probe_set(source, with_files=with_files)
    for note in data.notes:
        logger.warning(note)
    return data


def write_probes(out_path: FilePath, ann_path: FilePath, **options: Any) -> ProbeSet:
    """Write what to ask a detector whose results :func:`score_results` is to score.

    The list does not say which classes are present.

    Args:
        out_path: The JSON file to write.
        ann_path: COCO or LVIS annotations, or a VOC image set.
        **options: The other fields of ``ProbeSource``.
    """
    data = open_probe_set(ProbeSource(ann_path, **options))
    check_outputs({Path(out_path): SIGNATURE}, data.source.files())
    write_asked(out_path, dict(data=data.source.to_json()), data.prompts(), data.names, data.images)
    return data


def score_results(
    results_path: FilePath,
    ann_path: FilePath,
    *,
    asked: FilePath | None = None,
    out: FilePath | None = None,
    **options: Any,
) -> dict[str, float]:
    """Score a COCO results list as ``BackgroundFPMetric`` scores a test run.

    Boxes of (image, class) pairs that are no prompts are left out.

    Args:
        results_path: A COCO results list whose ``category_id`` is the class that was asked for.
            Or the ``detections.json`` of ``ovext detect``, whose photos and classes are then
            found by name, and are the only ones scored.
        ann_path: COCO or LVIS annotations, or a VOC image set.
        asked: The file of :func:`write_probes` that the detector answered, or ``'all'``. It is
            needed if the list has no box for some prompt.
        out: A JSON file that also gets the figures.
        **options: The other fields of ``ProbeSource``, such as ``pope``, ``negatives_per_image``
            and ``seed``.

    Returns:
        The keys of ``BackgroundFPMetric`` without their prefix, for :func:`format_scores`.
    """
    source = ProbeSource(ann_path, **options)
    if out:
        check_outputs({Path(out): SCORES_SIGNATURE}, [results_path, asked, *source.files()])
    run = read_run(results_path, open_probe_set(source, with_files=False), asked)
    scores = background_fp_metrics(run.answers, GroundTruth(run.data.dataset), run.data.splits)
    if out:
        write_json(out, scores)
    return scores
