"""How much the AP figures depend on the choice of images: the bootstrap.

Shapes: R resamples, and the figures of ``AP_KEYS``.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import compress

import numpy as np

from ..formats import Answer
from .average_precision import UNDEFINED, Ranking, mean_ap
from .background_fp import AP_KEYS, SCORE_FLOOR, TARGETS, lowest_threshold
from .fpr import allowed_false_positives
from .matching import GroundTruth

CONFIDENCE = 0.95
RESAMPLES = 1000


def check_resamples(resamples: int, least: int) -> None:
    """Refuse a number of resamples before the long work that comes ahead of them."""
    if type(resamples) is not int or resamples < least:
        raise ValueError(f'resamples must be {least} or more, got {resamples!r}')


@lru_cache(RESAMPLES)  # on a small data set, seeding takes a quarter of the time
def resample_images(num_images: int, index: int) -> np.ndarray:
    """Return how often resample ``index`` draws each image. It is the same for every run."""
    draws = np.random.RandomState(index).randint(num_images, size=num_images)
    counts = np.bincount(draws, minlength=num_images).astype(np.int8)  # 128 has odds of 1e-215
    counts.setflags(write=False)
    return counts


def bootstrap_ap(answers: Sequence[Answer], truth: GroundTruth, resamples: int) -> np.ndarray:
    """Score resamples of the images, each with thresholds fitted on its own negative prompts.

    Runs on the same images get the same resamples, so the difference of two results is paired.

    Returns:
        Shape (R, figures), with NaN for a resample that has no object to find.
    """
    image_ids, images = np.unique([answer.image_id for answer in answers], return_inverse=True)
    positive = np.array([truth.is_positive(answer) for answer in answers])
    ranking = Ranking(list(compress(answers, positive)), truth)

    negatives = [answer.scores for answer in compress(answers, ~positive)]
    scores = np.concatenate(negatives)
    order = np.argsort(scores)[::-1]
    scores, owners = scores[order], images[~positive].repeat(list(map(len, negatives)))[order]
    floor = lowest_threshold(answers)

    figures = np.empty((resamples, len(AP_KEYS)))
    for index, row in enumerate(figures):
        counts = resample_images(len(image_ids), index)
        num_negatives = int(counts[images[~positive]].sum())
        allowed = [allowed_false_positives(target, num_negatives) for target in TARGETS]
        places = _first_over(allowed, counts, owners)
        thresholds = [scores[place] if place < len(scores) else floor for place in places]
        tables = ranking.average_precision(
            [*thresholds, SCORE_FLOOR, -math.inf], counts[images[positive]]
        )
        row[:] = [mean_ap(table)[0] for table in tables]
    return np.where(figures == UNDEFINED, np.nan, figures)


def interval(samples: np.ndarray) -> list[float] | None:
    """Return the percentile interval of (R,) resampled values, or None if none is defined."""
    samples = samples[~np.isnan(samples)]
    tail = (1 - CONFIDENCE) / 2
    return np.quantile(samples, [tail, 1 - tail]).tolist() if len(samples) else None


def lucky_gain(gains: np.ndarray, samples: np.ndarray) -> float:
    """Return the gain that the best of several candidates can owe to the choice of images alone.

    The best of many looks better than it is. This bound holds for all of them at once.

    Args:
        gains: (candidates,) over one baseline.
        samples: (R, candidates) the same gains in each resample.
    """
    return float(np.nanquantile((samples - gains).max(axis=1), CONFIDENCE))


def _first_over(allowed: Sequence[int], counts: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """Find where the false boxes, best first and of the images ``owners``, exceed each limit."""
    length = max(allowed) + 1  # most boxes lie far below any threshold, so sum only a start
    while True:
        length *= 2
        totals = np.cumsum(counts[owners[:length]])
        if length >= len(owners) or totals[-1] > max(allowed):
            return np.searchsorted(totals, allowed, side='right')
