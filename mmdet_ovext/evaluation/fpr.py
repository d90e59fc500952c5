"""False positives per negative prompt (FPR), as in Ruis et al., ICLR 2026.

A negative prompt asks for a class that is not in the image, so each box it returns is false. A
threshold keeps the boxes that score strictly above it.
"""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np


def allowed_false_positives(target: float, num_prompts: int) -> int:
    """Return floor(target x prompts), with the target read as the decimal that was written.

    In floating point, 0.29 x 100 is 28.999999999999996.
    """
    if not 0 <= target < math.inf:
        raise ValueError(f'a target FPR must be finite and not negative, got {target!r}')
    return math.floor(Fraction(str(target)) * num_prompts)


def threshold_for_fpr(
    scores: np.ndarray, num_prompts: int, target: float, *, floor: float = 0.0
) -> float:
    """Return the lowest threshold whose FPR does not exceed ``target``.

    With K false boxes allowed, that is the (K + 1)-th highest score. Boxes tied with it fall out
    together, so the achieved FPR can be below the target.

    Args:
        scores: (N,) scores of all boxes on negative prompts, in any order.
        num_prompts: Number of negative prompts, those without a box included.
        target: False boxes allowed per prompt.
        floor: The result when all N boxes are allowed.
    """
    return thresholds_for_fpr(scores, num_prompts, [target], floor=floor)[0]


def thresholds_for_fpr(
    scores: np.ndarray, num_prompts: int, targets: Sequence[float], *, floor: float = 0.0
) -> list[float]:
    """Return :func:`threshold_for_fpr` for several targets, from one pass over the scores."""
    allowed = [allowed_false_positives(target, num_prompts) for target in targets]
    if (cut := len(scores) - 1 - max(allowed)) > 0:
        scores = np.partition(scores, cut)[cut:]
    falling = np.sort(scores)[::-1]
    return [float(falling[count]) if count < len(falling) else floor for count in allowed]


def false_positive_rate(scores: np.ndarray, num_prompts: int, threshold: float) -> float:
    """Return the number of scores above ``threshold`` per prompt. It can exceed 1."""
    return count_above(scores, threshold) / num_prompts


def count_above(scores: np.ndarray, threshold: float) -> int:
    """Count the scores strictly above ``threshold``, comparing in float64."""
    return int(np.count_nonzero(np.asarray(scores, dtype=np.float64) > threshold))
