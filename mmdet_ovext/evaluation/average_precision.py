"""COCO's 101-point average precision, from matches, at any score threshold.

Shapes: N boxes of a class, M of them near a true box, T IoU thresholds.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from .fpr import count_above
from .matching import Match

RECALL_POINTS = np.linspace(0, 1, 101)

UNDEFINED = -1.0
"""The AP of no class at all, as in pycocotools."""


@dataclass(frozen=True)
class PrecisionCurve:
    """Precision of one class at each near box. Recall grows nowhere else, so AP needs no more.

    Attributes:
        scores: (M,) falling.
        precision: (T, M) over all boxes of the class down to this one.
        recall_gain: (T, M) share of the recall points that this box is the first to reach.
    """

    scores: np.ndarray
    precision: np.ndarray
    recall_gain: np.ndarray

    def average_precision(self, threshold: float = -math.inf) -> np.ndarray:
        """Return the AP (T,) of the boxes that score strictly above ``threshold``."""
        kept = count_above(self.scores, threshold)
        # The envelope must come after the cut: a dropped box may have raised it.
        envelope = np.maximum.accumulate(self.precision[:, :kept][:, ::-1], axis=1)[:, ::-1]
        return (envelope * self.recall_gain[:, :kept]).sum(axis=1)


def precision_curves(
    matches: Iterable[Match], num_objects: Mapping[int, int]
) -> dict[int, PrecisionCurve]:
    """Return the curve of each category that has objects to find."""
    by_category = defaultdict(list)
    for match in sorted(matches, key=lambda match: match.image_id):  # how pycocotools breaks ties
        by_category[match.category_id].append(match)
    return {c: _precision_curve(by_category[c], num_objects[c]) for c in sorted(num_objects)}


def mean_ap(curves: Iterable[PrecisionCurve], threshold: float = -math.inf) -> tuple[float, float]:
    """Return AP over IoU 0.50:0.95 and AP at IoU 0.5, averaged over classes."""
    table = np.array([curve.average_precision(threshold) for curve in curves])  # (classes, T)
    if not len(table):
        return UNDEFINED, UNDEFINED
    return float(table.mean()), float(table[:, 0].mean())


def _precision_curve(matches: list[Match], num_objects: int) -> PrecisionCurve:
    scores = np.concatenate([match.scores for match in matches])  # (N,)
    near = np.concatenate([match.near for match in matches])  # (N,)
    order = np.argsort(-scores, kind='stable')
    ranks = np.flatnonzero(near[order])  # (M,) places of the near boxes among all N
    far_before = ranks - np.arange(len(ranks))

    near_order = np.argsort(-scores[near], kind='stable')
    true = np.concatenate([match.true for match in matches], axis=1)[:, near_order].cumsum(axis=1)
    false = np.concatenate([match.false for match in matches], axis=1)[:, near_order].cumsum(axis=1)
    precision = true / np.maximum(true + false + far_before, 1)

    reached = np.searchsorted(RECALL_POINTS, np.arange(num_objects + 1) / num_objects, 'right')
    recall_gain = np.diff(reached[true], axis=1, prepend=0) / len(RECALL_POINTS)
    return PrecisionCurve(scores[order[ranks]], precision, recall_gain)
