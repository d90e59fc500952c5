"""The background false-positive benchmark: AP at fixed rates of false boxes on absent classes."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import compress

import numpy as np

from ..formats import Answer, Prompt
from ..formats.thresholds import copyable_threshold
from .average_precision import Ranking, mean_ap
from .fpr import count_above, false_positive_rate, threshold_for_fpr, thresholds_for_fpr
from .matching import GroundTruth

TARGETS = (0.01, 0.05, 0.1, 0.25)
SCORE_FLOOR = 0.25
POINTS = (*(f'fpr{target}' for target in TARGETS), f'score{SCORE_FLOOR}')
AP_KEYS = (*(f'AP_{point}' for point in POINTS), 'AP')
#: Ten to a decade, from 0.001 to 10, with the four targets among them.
CURVE_TARGETS = tuple(float(f'{10 ** (step / 10):.2g}') for step in range(-30, 11))

Splits = Mapping[str, Collection[Prompt]]


def background_fp_metrics(
    answers: Sequence[Answer], truth: GroundTruth, splits: Splits | None = None
) -> dict[str, float]:
    """Score a probing run. ``docs/evaluation.md`` defines the keys.

    Args:
        answers: One per prompt, empty ones included, in any order. At least one is negative.
        truth: The annotations. Prompts that have no answer play no part.
        splits: Named parts of the prompts, each also scored alone under keys such as ``name/AP``.
    """
    return {
        prefix + key: value
        for prefix, part in by_split(answers, truth, splits or {})
        for key, value in _metrics(part, truth).items()
    }


def by_split(
    answers: Sequence[Answer], truth: GroundTruth, splits: Splits
) -> Iterator[tuple[str, Sequence[Answer]]]:
    """Yield a prefix for keys, with all answers and then with each split's that have an FPR."""
    yield '', answers
    for name, prompts in splits.items():
        part = [answer for answer in answers if answer.prompt in prompts]
        if not all(map(truth.is_positive, part)):
            yield f'{name}/', part


def ap_against_fpr(
    answers: Sequence[Answer], truth: GroundTruth, targets: Sequence[float] = CURVE_TARGETS
) -> dict[str, list[float]]:
    """Return lists of each ``target``, and the threshold ``thr``, ``FPR`` and ``AP`` there."""
    negatives = [answer.scores for answer in answers if not truth.is_positive(answer)]
    scores = np.concatenate(negatives)
    thresholds = thresholds_for_fpr(
        scores, len(negatives), targets, floor=lowest_threshold(answers)
    )
    ranking = Ranking(list(filter(truth.is_positive, answers)), truth)
    return dict(
        target=list(targets),
        thr=thresholds,
        FPR=[false_positive_rate(scores, len(negatives), threshold) for threshold in thresholds],
        AP=[mean_ap(table)[0] for table in ranking.average_precision(thresholds)],
    )


def lowest_threshold(answers: Sequence[Answer]) -> float:
    """Return 0, or less if it takes that to keep a score of 0 or a negative logit."""
    lowest = min((answer.scores[-1] for answer in answers if len(answer.scores)), default=1.0)
    return min(0.0, math.nextafter(lowest, -math.inf))


def copyable_thresholds(thresholds: Sequence[float], scores: Sequence[np.ndarray]) -> list[float]:
    """Return short thresholds that keep the same ``scores``, clear of those on either side."""
    kept = np.concatenate(scores)
    kept = kept[kept > min(thresholds)]
    return [copyable_threshold(t, float(kept[kept > t].min(initial=math.inf))) for t in thresholds]


def _metrics(answers: Sequence[Answer], truth: GroundTruth) -> dict[str, float]:
    positive = [truth.is_positive(answer) for answer in answers]
    negatives = [answer.scores for answer, flag in zip(answers, positive, strict=True) if not flag]
    thresholds, counts = _operating_points(
        negatives, [a.scores for a in compress(answers, positive)], answers
    )

    ranking = Ranking(answers, truth)
    uncut, *tables = ranking.average_precision([-math.inf, *thresholds], np.array(positive))
    metrics = dict(zip(('AP', 'AP50'), mean_ap(uncut), strict=True))
    metrics['AP_federated'] = mean_ap(ranking.average_precision()[0])[0]
    for point, table in zip(POINTS, tables, strict=True):
        metrics[f'AP_{point}'] = mean_ap(table)[0]
    metrics.update(counts)

    frequency = [truth.frequency.get(c) for c in ranking.category_ids.tolist()]
    for group in 'rcf' if truth.frequency else '':
        members = np.array([label == group for label in frequency])
        for key, table in zip(AP_KEYS, [*tables, uncut], strict=True):
            metrics[key.replace('AP', f'AP{group}')] = mean_ap(table[:, members])[0]

    metrics['images'] = len({answer.image_id for answer in answers})
    metrics['positive_prompts'] = len(answers) - len(negatives)
    metrics['negative_prompts'] = len(negatives)
    return metrics


def _operating_points(
    negatives: Sequence[np.ndarray], positives: Sequence[np.ndarray], answers: Sequence[Answer]
) -> tuple[list[float], dict[str, float]]:
    """Return the threshold of each of ``POINTS``, and the keys that count false boxes there."""
    best = np.array([found[0] if len(found) else -math.inf for found in negatives])
    # No threshold lies below the one for each prompt's best box alone, so most prompts drop out.
    bar = threshold_for_fpr(best, len(negatives), max(TARGETS))
    matters = (best >= min(bar, SCORE_FLOOR)).tolist()
    scores = np.concatenate([*compress(negatives, matters)])  # no cap: that belongs to AP alone
    floor = lowest_threshold(answers) if bar == -math.inf else bar  # if every box is allowed
    thresholds = [*thresholds_for_fpr(scores, len(negatives), TARGETS, floor=floor), SCORE_FLOOR]
    copyable = copyable_thresholds(thresholds[:-1], [scores, *positives])
    counts = {
        f'score_thr_{point}': x for point, x in zip(POINTS, [*copyable, SCORE_FLOOR], strict=True)
    }
    for point, threshold in zip(POINTS, thresholds, strict=True):
        counts[f'thr_{point}'] = threshold
        counts[f'boxes_{point}'] = boxes = count_above(scores, threshold)
        counts[f'FPR_{point}'] = boxes / len(negatives)
        counts[f'share_{point}'] = count_above(best, threshold) / len(negatives)
    return thresholds, counts
