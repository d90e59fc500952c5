"""A probing run at each of about a hundred score thresholds: what the report's slider shows.

Shapes: S thresholds, T IoU thresholds, C classes.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from ..formats import Answer
from .average_precision import UNDEFINED, Ranking, mean_ap
from .background_fp import TARGETS, ap_against_fpr, copyable_thresholds
from .matching import GroundTruth

STEPS = 100  # of the slider, besides the thresholds of the target FPRs
STEPS_PER_BIN = 2
WORST = 10  # classes in a list


def sweep_thresholds(
    answers: Sequence[Answer], truth: GroundTruth, names: Mapping[int, str]
) -> dict:
    """Return the figures of a run as plain values, of a size that does not grow with the run.

    Args:
        answers: One per prompt, empty ones included. At least one is negative.
        truth: The annotations.
        names: Class names by category id.

    Returns:
        ``stops`` has the figures at each threshold, rising, and ``targets`` the index of the stop
        for each target FPR. A stop lists its worst classes as (category id, false boxes, AP), and
        ``classes`` describes those. ``histogram`` counts prompts by their best score.
    """
    positives = list(filter(truth.is_positive, answers))
    negatives = [answer for answer in answers if not truth.is_positive(answer)]
    curve = ap_against_fpr(answers, truth)
    fitted = [curve['thr'][curve['target'].index(target)] for target in TARGETS]
    copyable = copyable_thresholds(fitted, [answer.scores for answer in answers])
    at_target = dict(zip(TARGETS, copyable, strict=True))
    grid = _grid(answers)
    thresholds = np.union1d(grid, list(at_target.values()))  # (S,)

    ranking = Ranking(positives, truth)
    tables = ranking.average_precision([-math.inf, *thresholds])  # (1 + S, T, C)
    classes, false_boxes, class_aps = _by_class(negatives, ranking, tables[1:], thresholds)
    objects = truth.count_objects(positives)
    best = dict(positive=_best_scores(positives), negative=_best_scores(negatives))
    answered, alarms = (_count_above_each(scores, thresholds) for scores in best.values())

    stops = [
        dict(
            threshold=threshold,
            **_ap_figures(tables[1 + s]),
            FPR=int(false_boxes[s].sum()) / len(negatives),
            false_boxes=int(false_boxes[s].sum()),
            answered=int(answered[s]),
            alarms=int(alarms[s]),
            **_worst_classes(list(classes), false_boxes[s], class_aps[s]),
        )
        for s, threshold in enumerate(thresholds.tolist())
    ]
    listed = {row[0] for stop in stops for row in stop['most_false'] + stop['lowest_ap']}
    edges = grid[::STEPS_PER_BIN]
    return dict(
        images=len({answer.image_id for answer in answers}),
        positive_prompts=len(positives),
        negative_prompts=len(negatives),
        **_ap_figures(tables[0]),
        targets=[dict(FPR=f, stop=int(thresholds.searchsorted(t))) for f, t in at_target.items()],
        curve=dict(FPR=curve['target'], AP=np.round(curve['AP'], 6).tolist()),
        histogram=dict(edges=edges.tolist(), **{k: _histogram(v, edges) for k, v in best.items()}),
        stops=stops,
        classes={
            c: dict(name=names[c], negative_prompts=classes[c], objects=objects[c])
            for c in sorted(listed)
        },
    )


def _grid(answers: Sequence[Answer]) -> np.ndarray:
    """Return hundredths from 0 to 1, or of a wider range for logits or percentages."""
    ends = [score for a in answers if len(a.scores) for score in (a.scores[0], a.scores[-1])]
    low, high = np.floor(min([0.0, *ends])), np.ceil(max([1.0, *ends]))
    return (low + np.arange(STEPS + 1) * (high - low) / STEPS).round(2)


def _by_class(
    negatives: Sequence[Answer], ranking: Ranking, tables: np.ndarray, thresholds: np.ndarray
) -> tuple[dict[int, int], np.ndarray, np.ndarray]:
    """Return the negative prompts of each class, and in that order its false boxes and its AP.

    Both are (S, C). AP is NaN for a class with nothing to find.
    """
    scores: dict[int, list[np.ndarray]] = defaultdict(list)
    scores.update({category_id: [] for category_id in ranking.category_ids.tolist()})
    for answer in negatives:
        scores[answer.category_id].append(answer.scores)
    counts = [_count_above_each(np.concatenate([[], *s]), thresholds) for s in scores.values()]
    aps = np.full((len(thresholds), len(scores)), np.nan)
    aps[:, : tables.shape[2]] = tables.mean(axis=1)
    return {c: len(found) for c, found in scores.items()}, np.stack(counts, axis=1), aps


def _worst_classes(category_ids: list[int], false_boxes: np.ndarray, aps: np.ndarray) -> dict:
    """List classes by falling false boxes, and by rising AP. Each breaks the other's ties."""
    most_false = np.lexsort((aps, -false_boxes))[: min(WORST, np.count_nonzero(false_boxes))]
    lowest_ap = np.lexsort((-false_boxes, aps))[: min(WORST, np.count_nonzero(~np.isnan(aps)))]
    shown = np.nan_to_num(aps, nan=UNDEFINED).round(6)
    return {
        key: [(category_ids[c], int(false_boxes[c]), float(shown[c])) for c in order]
        for key, order in dict(most_false=most_false, lowest_ap=lowest_ap).items()
    }


def _ap_figures(table: np.ndarray) -> dict[str, float]:
    return {key: round(ap, 6) for key, ap in zip(('AP', 'AP50'), mean_ap(table), strict=True)}


def _best_scores(answers: Sequence[Answer]) -> np.ndarray:
    return np.array([answer.scores[0] for answer in answers if len(answer.scores)])


def _count_above_each(scores: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    return len(scores) - np.sort(scores).searchsorted(thresholds, side='right')


def _histogram(scores: np.ndarray, edges: np.ndarray) -> list[int]:
    """Count into bins that hold their upper edge, as a threshold drops the score equal to it."""
    return np.bincount(edges[1:-1].searchsorted(scores), minlength=len(edges) - 1).tolist()
