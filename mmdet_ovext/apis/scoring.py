"""The background false-positive benchmark on a results file, from any detector."""

from ..evaluation import GroundTruth, background_fp_metrics, format_scores
from ..formats import (
    Answer,
    FilePath,
    list_probes,
    read_annotations,
    read_results,
    require_negative_prompt,
)

__all__ = ['format_scores', 'score_results']


def score_results(
    results_path: FilePath,
    ann_path: FilePath,
    *,
    negatives_per_image: int | None = None,
    seed: int = 0,
) -> dict[str, float]:
    """Score a COCO results list as ``BackgroundFPMetric`` scores a test run.

    The detector must have been asked every prompt that ``ProbingDataset`` makes from the same
    file and options: a prompt with no record counts as answered with no box. Boxes of other
    (image, class) pairs are left out.

    Args:
        results_path: A COCO results list whose ``category_id`` is the class that was asked for.
            Or the ``detections.json`` of ``ovext detect``, whose photos and classes are then
            found by name, and are the only ones scored.
        ann_path: COCO or LVIS annotations.
        negatives_per_image: Score a seeded draw of this many negative prompts per image.
        seed: Seed of that draw.

    Returns:
        The keys of ``BackgroundFPMetric`` without their prefix, for :func:`format_scores`.
    """
    dataset = read_annotations(ann_path, with_files=False)
    dataset, found = read_results(results_path, dataset, ann_path)
    probes = list_probes(dataset, negatives_per_image=negatives_per_image, seed=seed)
    require_negative_prompt((flag for probe in probes for flag in probe.positive), ann_path)
    prompts = [(probe.image_id, c) for probe in probes for c in probe.category_ids]
    answers = [found.get(prompt) or Answer.from_rows(*prompt, []) for prompt in prompts]
    return background_fp_metrics(answers, GroundTruth(dataset))
