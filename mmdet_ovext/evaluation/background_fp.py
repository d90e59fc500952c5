"""The background false-positive benchmark: AP at fixed rates of false boxes on absent classes."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from terminaltables import AsciiTable

from ..formats import Answer
from .average_precision import UNDEFINED, mean_ap, precision_curves
from .fpr import count_above, false_positive_rate, threshold_for_fpr
from .matching import GroundTruth, match_answers

TARGETS = (0.01, 0.05, 0.1, 0.25)
SCORE_FLOOR = 0.25


def background_fp_metrics(answers: Sequence[Answer], truth: GroundTruth) -> dict[str, float]:
    """Score a probing run. ``docs/evaluation.md`` defines the keys.

    Args:
        answers: One per prompt, empty ones included, in any order. At least one is negative.
        truth: The annotations. Prompts that have no answer play no part.
    """
    positives = [answer for answer in answers if truth.is_positive(answer)]
    negatives = [answer for answer in answers if not truth.is_positive(answer)]
    num_objects = truth.count_objects(positives)
    matches = match_answers(positives, truth)
    curves = precision_curves(matches, num_objects).values()
    federated = precision_curves(matches + match_answers(negatives, truth), num_objects).values()

    metrics = dict(zip(('AP', 'AP50'), mean_ap(curves), strict=True))
    metrics['AP_federated'] = mean_ap(federated)[0]

    # Every box counts here: the cap per prompt belongs to AP alone.
    false_scores = np.concatenate([answer.scores for answer in negatives])
    best_scores = np.array([answer.scores[0] for answer in negatives if len(answer.scores)])
    floor = _threshold_that_keeps_all(answers)
    thresholds = {f'score{SCORE_FLOOR}': SCORE_FLOOR} | {
        f'fpr{target}': threshold_for_fpr(false_scores, len(negatives), target, floor=floor)
        for target in TARGETS
    }
    for point, threshold in thresholds.items():
        metrics[f'AP_{point}'] = mean_ap(curves, threshold)[0]
        metrics[f'thr_{point}'] = threshold
        metrics[f'FPR_{point}'] = false_positive_rate(false_scores, len(negatives), threshold)
        metrics[f'share_{point}'] = count_above(best_scores, threshold) / len(negatives)
        metrics[f'boxes_{point}'] = count_above(false_scores, threshold)

    metrics['images'] = len({answer.image_id for answer in answers})
    metrics['positive_prompts'] = len(positives)
    metrics['negative_prompts'] = len(negatives)
    return metrics


def format_scores(metrics: Mapping[str, float]) -> str:
    """Lay out the result of :func:`background_fp_metrics` for reading."""
    points = {f'FPR <= {target}': f'fpr{target}' for target in TARGETS}
    points[f'score > {SCORE_FLOOR}'] = f'score{SCORE_FLOOR}'
    rows = [['operating point', 'AP', 'threshold', 'FPR', 'false boxes', 'prompts with one']]
    for title, point in points.items():
        ap, threshold, fpr, boxes, share = (
            metrics[f'{name}_{point}'] for name in ('AP', 'thr', 'FPR', 'boxes', 'share')
        )
        rows.append(
            [title, format_ap(ap), f'{threshold:.4f}', f'{fpr:.4f}', f'{boxes:.0f}', f'{share:.2%}']
        )
    table = AsciiTable(rows)
    table.justify_columns = dict.fromkeys(range(1, len(rows[0])), 'right')
    return (
        f'{metrics["images"]:.0f} images, {metrics["positive_prompts"]:.0f} positive and '
        f'{metrics["negative_prompts"]:.0f} negative prompts\n{table.table}\n'
        f'With no threshold: AP {format_ap(metrics["AP"])}, AP50 {format_ap(metrics["AP50"])}, '
        f'AP_federated {format_ap(metrics["AP_federated"])}'
    )


def format_ap(ap: float) -> str:
    """Show an AP to three places, as pycocotools does."""
    return 'n/a' if ap == UNDEFINED else f'{ap:.3f}'


def _threshold_that_keeps_all(answers: Sequence[Answer]) -> float:
    """Return 0, or less if it takes that to keep a score of 0 or a negative logit."""
    lowest = min((answer.scores[-1] for answer in answers if len(answer.scores)), default=1.0)
    return min(0.0, math.nextafter(lowest, -math.inf))
