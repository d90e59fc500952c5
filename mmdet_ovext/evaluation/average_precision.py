"""COCO's 101-point average precision, at any score threshold and any weighting of the prompts.

Recall grows only at a true box, so AP needs those and the number of false boxes ahead of each.

Shapes: P prompts, C classes, N boxes, M of them near an object, T IoU thresholds, and K true boxes
summed over those thresholds.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from scipy import sparse

from ..formats import Answer
from .matching import IOU_THRESHOLDS, GroundTruth, match_answers

RECALL_POINTS = np.linspace(0, 1, 101)

UNDEFINED = -1.0
"""The AP of no class at all, as in pycocotools."""


class Ranking:
    """The boxes of each class by falling score, matched once.

    Args:
        answers: One per prompt, in any order. Boxes on negative prompts are false.
        truth: The annotations.

    Attributes:
        category_ids: (C,) the classes that were asked for, rising.
    """

    def __init__(self, answers: Sequence[Answer], truth: GroundTruth) -> None:
        category_ids = np.array([answer.category_id for answer in answers], dtype=int)
        image_ids = np.array([answer.image_id for answer in answers])
        self._order = np.lexsort((image_ids, category_ids))  # how pycocotools breaks ties
        self.category_ids, self._classes = np.unique(category_ids[self._order], return_inverse=True)
        places = np.argsort(self._order)

        # Loops take the answers as they came, which is how they lie in memory.
        positive = np.flatnonzero(list(map(truth.is_positive, answers)))
        positives = [answers[index] for index in positive.tolist()]
        self._objects = np.zeros(len(answers), dtype=int)
        self._objects[places[positive]] = [truth.num_objects[answer.prompt] for answer in positives]
        cap = truth.max_boxes
        capped = [a.scores if len(a.scores) <= cap else a.scores[:cap] for a in answers]
        starts = np.cumsum(np.r_[0, np.array(list(map(len, capped)), int)[self._order]])  # (P + 1,)
        scores = np.concatenate([np.zeros(0), *map(capped.__getitem__, self._order.tolist())])
        counted = _counted_boxes(answers, starts[places], starts[places + 1], truth)  # (N,)

        # A near box that is false at every IoU is like any other false box.
        matches = match_answers(positives, truth)
        near = np.flatnonzero((matches.true | matches.on_crowd).any(axis=0))
        prompts = places[positive[matches.answers[near]]]
        boxes = starts[prompts] + matches.places[near]
        ranked = np.lexsort((boxes, -scores[boxes], self._classes[prompts]))
        near, boxes, self._prompts = near[ranked], boxes[ranked], prompts[ranked]  # (M,)
        self._false = ~(matches.true | matches.on_crowd)[:, near] & counted[boxes]  # (T, M)
        counted[boxes] = False

        classes, marks = self._classes[self._prompts], np.arange(len(self.category_ids) + 1)
        near_starts = np.searchsorted(classes, marks)
        class_starts = starts[np.searchsorted(self._classes, marks)]
        slots = _next_near_box(scores, boxes, class_starts, near_starts)
        counted &= slots < len(boxes)
        # Entry (m, p) is the number of false boxes of prompt p between near boxes m - 1 and m.
        shape = (len(boxes) + 1, len(answers))
        self._far = sparse.csc_matrix((counted.astype(np.int32), slots, starts), shape)
        self._far.eliminate_zeros()

        levels, hits = np.nonzero(matches.true[:, near])  # (K,), one run per (IoU, class)
        self._runs = levels * len(self.category_ids) + classes[hits]
        self._run_starts = np.searchsorted(self._runs, self._runs)
        self._hit_prompts, self._hit_scores = self._prompts[hits], scores[boxes][hits]
        self._hit_classes = classes[hits]
        self._cells = levels * len(boxes) + hits  # in a flat (T, M) table
        self._class_cells = levels * len(boxes) + near_starts[self._hit_classes]

    def average_precision(
        self, thresholds: Sequence[float] = (-math.inf,), weights: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the AP of the boxes that score strictly above each threshold.

        Args:
            thresholds: Scores.
            weights: (P,) how many times each answer counts; by default once.

        Returns:
            Shape (thresholds, T, C), with NaN for a class that has no object to find.
        """
        counts = np.ones(len(self._order), np.int32)
        if weights is not None:
            counts = weights[self._order].astype(np.int32)
        shape = (len(thresholds), len(IOU_THRESHOLDS), len(self.category_ids))
        objects = np.bincount(self._classes, self._objects * counts, shape[2])  # (C,)

        false = _running_sum(self._false * counts[self._prompts] + (self._far @ counts)[:-1])
        true = _running_sum(counts[self._hit_prompts])
        false = false[1:][self._cells] - false[self._class_cells]  # counted from the run's start
        true = true[1:] - true[self._run_starts]
        precision = true / np.maximum(true + false, 1)  # (K,)

        reached = _recall_points_reached(true / np.maximum(objects, 1)[self._hit_classes])
        opens_run = self._run_starts == np.arange(len(reached))
        gain = np.where(opens_run, reached, np.diff(reached, prepend=0))

        table = np.zeros((shape[0], shape[1] * shape[2]))
        for row, threshold in zip(table, thresholds, strict=True):
            # The envelope must come after the cut: a dropped box may have raised it. Lowering
            # each run below the one before lets a single running maximum serve them all.
            kept = np.flatnonzero(self._hit_scores > threshold)
            runs = self._runs[kept]
            envelope = np.maximum.accumulate((precision[kept] - runs)[::-1])[::-1] + runs
            row += np.bincount(runs, envelope * gain[kept], len(row))
        return np.where(objects > 0, table.reshape(shape) / len(RECALL_POINTS), np.nan)


def mean_ap(table: np.ndarray) -> tuple[float, float]:
    """Average a (T, C) table over its classes, into AP over IoU 0.50:0.95 and AP at IoU 0.5."""
    table = table[:, ~np.isnan(table[0])]
    if not table.size:
        return UNDEFINED, UNDEFINED
    return float(table.mean()), float(table[0].mean())


def _counted_boxes(
    answers: Sequence[Answer], starts: np.ndarray, ends: np.ndarray, truth: GroundTruth
) -> np.ndarray:
    """Return, for all N boxes, whether one that matches nothing is false. COCO's always is."""
    counted = np.ones(ends.max(initial=0), dtype=bool)
    if truth.is_lvis:
        for answer, start, end in zip(answers, starts.tolist(), ends.tolist(), strict=True):
            prompt = answer.image_id, answer.category_id
            if prompt in truth.not_exhaustive:  # it may be on an unlabelled object
                counted[start:end] = False
            elif prompt in truth.boxes_xywh and answer.boxes_xywh is not None:
                boxes = answer.boxes_xywh[: end - start]
                counted[start:end] = boxes[:, 2] * boxes[:, 3]  # those without area are dropped
    return counted


def _next_near_box(
    scores: np.ndarray, near: np.ndarray, class_starts: np.ndarray, near_starts: np.ndarray
) -> np.ndarray:
    """Return, for all N boxes, the first near box of their class that they are ahead of, or M.

    Args:
        scores: (N,) class by class. Of two equal scores, the earlier is ahead.
        near: (M,) indices into them, class by class and in rank order.
        class_starts: (C + 1,) where each class starts among the scores.
        near_starts: (C + 1,) where it starts in ``near``.
    """
    slots = np.full(len(scores), len(near), dtype=np.int32)
    spans = zip(pairwise(class_starts.tolist()), pairwise(near_starts.tolist()), strict=True)
    for (start, end), (first, last) in spans:
        if first < last:
            keys, steps = -scores[start:end], -scores[near[first:last]]
            ahead = np.flatnonzero(keys <= steps[-1])
            found = np.searchsorted(steps, keys := keys[ahead])
            tied = np.flatnonzero(steps[found] == keys)
            # Complex numbers sort by their real part, and then by the imaginary one.
            by_place = steps + 1j * (near[first:last] - start)
            found[tied] = np.searchsorted(by_place, keys[tied] + 1j * ahead[tied])
            slots[start:end][ahead] = np.where(found < len(steps), first + found, len(near))
    return slots


def _running_sum(counts: np.ndarray) -> np.ndarray:
    """Return the sums of the first 0, 1, 2, ... entries, in row-major order."""
    sums = np.zeros(counts.size + 1, dtype=np.int64)
    np.cumsum(counts, out=sums[1:])
    return sums


def _recall_points_reached(recall: np.ndarray) -> np.ndarray:
    """Count the points up to each recall. Only the nearest needs pycocotools' exact comparison."""
    nearest = np.rint(recall * (len(RECALL_POINTS) - 1)).astype(int)
    return nearest + (RECALL_POINTS[nearest] <= recall)
