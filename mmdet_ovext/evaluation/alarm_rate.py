"""A score threshold that keeps the share of empty images with any box under a chosen rate.

Each empty image gives one number: its highest score, over all boxes and all classes. Suppose that
the threshold with a true rate of exactly ``r`` lay above the (k + 1)-th highest of n such numbers.
Then at most k of the n images would be alarms at that threshold, which has the probability
``BinomialCDF(k; n, r)``. So the (k + 1)-th highest number is a safe threshold for the largest k
that makes this improbable. k depends on n and r alone: nothing else is fitted to the scores, so
no images need be held out, and the number of classes costs no confidence.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import bdtr

CONFIDENCE = 0.95
MIN_RATE = 1e-6  # it takes three million images


def images_needed(alarm_rate: float) -> int:
    """Return the fewest empty images that can support the rate, with no alarm among them."""
    if not MIN_RATE <= alarm_rate < 1:
        raise ValueError(
            f'the alarm rate must be at least {MIN_RATE:f} and below 1 (5% is 0.05), '
            f'got {alarm_rate}'
        )
    return math.ceil(math.log(1 - CONFIDENCE) / math.log1p(-alarm_rate))


def lowest_rate(num_images: int) -> float:
    """Return the lowest rate that so many independent empty images can support."""
    return -math.expm1(math.log(1 - CONFIDENCE) / num_images)


def round_up(rate: float, digits: int = 2) -> float:
    """Return a rate with few significant digits that is higher, so that it is safe to ask for."""
    unit = 10.0 ** (math.floor(math.log10(rate)) + 1 - digits)
    return float(f'{(math.floor(rate / unit + 1e-9) + 1) * unit:.{digits}g}')


def alarms_allowed(num_images: int, alarm_rate: float) -> int:
    """Return how many of the empty images may score above the threshold.

    Raises:
        ValueError: If there are too few images to support the rate.
    """
    if num_images < (needed := images_needed(alarm_rate)):
        raise ValueError(
            f'an alarm rate of {alarm_rate:g} needs at least {needed:,} different empty images, '
            f'and there are {num_images:,}'
        )
    chances = bdtr(np.arange(1, num_images), num_images, alarm_rate)  # of at most 1, 2, ... alarms
    return int(np.count_nonzero(chances <= 1 - CONFIDENCE))


def alarm_threshold(top_scores: Sequence[float] | np.ndarray, alarm_rate: float) -> float:
    """Return the lowest threshold that keeps the rate with ``CONFIDENCE``. Boxes must exceed it.

    Args:
        top_scores: The highest score in each empty image, or 0 for an image without boxes.
        alarm_rate: The share of empty images that may get a box.
    """
    rank = alarms_allowed(len(top_scores), alarm_rate)
    return float(np.sort(top_scores)[-1 - rank])
