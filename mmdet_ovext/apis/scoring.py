"""The background false-positive benchmark for any detector: its prompts out, its results in."""

import sys
from typing import Any

from ..evaluation import GroundTruth, background_fp_metrics, format_scores
from ..formats import FilePath, ProbeSet, ProbeSource, read_probe_set
from ..storage import refuse_overwriting, write_json
from .runs import read_run

__all__ = ['format_scores', 'open_probe_set', 'score_results', 'write_probes']

PROBES_VERSION = 1


def open_probe_set(source: ProbeSource, *, with_files: bool = True) -> ProbeSet:
    """Read a benchmark's prompts, and say on standard error what was left out."""
    data = read_probe_set(source, with_files=with_files)
    for note in data.notes:
        print(note, file=sys.stderr)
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
    refuse_overwriting(data.source.files(), out_path)
    images = [
        dict(
            image_id=probe.image_id,
            **{key: data.images[probe.image_id][key] for key in ('file_name', 'width', 'height')},
            prompts=[dict(category_id=c, name=data.names[c]) for c in probe.category_ids],
        )
        for probe in data.probes
    ]
    content = dict(format_version=PROBES_VERSION, data=data.source.to_json(), images=images)
    write_json(out_path, content)
    return data


def score_results(results_path: FilePath, ann_path: FilePath, **options: Any) -> dict[str, float]:
    """Score a COCO results list as ``BackgroundFPMetric`` scores a test run.

    The detector must have been asked every prompt that :func:`write_probes` lists for the same
    file and options: a prompt with no record counts as answered with no box. Boxes of other
    (image, class) pairs are left out.

    Args:
        results_path: A COCO results list whose ``category_id`` is the class that was asked for.
            Or the ``detections.json`` of ``ovext detect``, whose photos and classes are then
            found by name, and are the only ones scored.
        ann_path: COCO or LVIS annotations, or a VOC image set.
        **options: The other fields of ``ProbeSource``, such as ``pope``, ``negatives_per_image``
            and ``seed``.

    Returns:
        The keys of ``BackgroundFPMetric`` without their prefix, for :func:`format_scores`.
    """
    run = read_run(results_path, open_probe_set(ProbeSource(ann_path, **options), with_files=False))
    return background_fp_metrics(run.answers, GroundTruth(run.data.dataset), run.data.splits)
