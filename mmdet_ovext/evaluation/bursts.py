"""Score thresholds for false alarms that come in bursts: rain, a spider, a still scene.

Alarms are counted at each of T falling thresholds, in B equal blocks of the footage. The burst
size is the index of dispersion of those counts, variance over mean: 1 for independent alarms, and
s for bursts of s. Alarms and footage are both divided by it before the exact Poisson or binomial
bound is applied, as with a design effect in surveys.

Few bursts reach a high threshold, so their size is also read at lower thresholds. Counts need not
be monotone, since a lower threshold can join two visits: thresholds are tested from the top, and
the search ends at the first that fails. Such a fixed sequence of tests costs no confidence.

The assumption that remains: bursts above the threshold are no larger than those that the footage
shows near it, or than a stated least size. No method can bound a kind of burst that it never saw.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv, expit, gammaincinv, logit

from .alarm_rate import CONFIDENCE

DAY = 86_400  # seconds
LEAST_BURST = 10  # visits
BLOCKS = 16  # also merged into 8 and 4, for bursts that outlast a block
ENOUGH_BURSTS = 12  # to read their size from
SAFETY = 1.25  # on a measured size, which comes out low when the alarms happen to be few
REACH = math.log(4)  # in logits: how far below a threshold bursts are looked for


class Fit(NamedTuple):
    """A threshold that keeps a rate.

    Attributes:
        threshold: Scores must exceed it.
        alarms: How many do in the footage.
        burst: The burst size that the bound allows for.
        supported: Normally None. If the footage is too short for the bursts in it, the threshold
            lies a margin above them, and this is the lowest rate that needs no such margin.
    """

    threshold: float
    alarms: int
    burst: float
    supported: float | None


def threshold_grid(lowest: float, per_doubling: int = 8) -> np.ndarray:
    """Return thresholds that fall from 1 to about ``lowest``, in equal steps of the odds."""
    steps = np.arange(logit(lowest), logit(0.999), math.log(2) / per_doubling)
    return np.unique([1.0, *(float(f'{score:.3g}') for score in expit(steps))])[::-1]


def seconds_needed(alarms_per_day: float, burst: float = LEAST_BURST) -> float:
    """Return the least footage that can support the rate, with no visit in it."""
    if not 0 < alarms_per_day < math.inf:
        raise ValueError(f'the alarms per day must be a number above 0, got {alarms_per_day}')
    if not 1 <= burst < math.inf:
        raise ValueError(f'the burst size must be 1 or more, got {burst}')
    return -math.log(1 - CONFIDENCE) * burst * DAY / alarms_per_day


def fit_visits(
    thresholds: np.ndarray,
    starts: Sequence[Sequence[float] | np.ndarray],
    seconds: float,
    alarms_per_day: float,
    burst: float = LEAST_BURST,
) -> Fit:
    """Return the lowest threshold that keeps false visits under a daily rate.

    Args:
        thresholds: From :func:`threshold_grid`.
        starts: For each threshold, the times at which visits start in the footage.
        seconds: Its length, which is at least :func:`seconds_needed`.
        alarms_per_day: The rate.
        burst: The least burst size to allow for.
    """

    def upper_bound(alarms: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        return sizes * gammaincinv(alarms / sizes + 1, CONFIDENCE) * DAY / seconds

    blocks = (np.minimum(np.asarray(times) / seconds * BLOCKS, BLOCKS - 1) for times in starts)
    counts = np.array([np.bincount(x.astype(int), minlength=BLOCKS) for x in blocks])  # (T, B)
    return _fit(thresholds, counts.sum(1), _dispersion(counts), burst, upper_bound, alarms_per_day)


def fit_frames(top_scores: Sequence[float] | np.ndarray, scenes: int, alarm_rate: float) -> Fit:
    """Return the lowest threshold that keeps the share of flagged images of a series under a rate.

    Args:
        top_scores: The highest score in each empty image, in time order.
        scenes: The most independent images that they may count as: at least ``images_needed``.
        alarm_rate: The share.
    """
    total, thresholds = len(top_scores), np.append(threshold_grid(1e-4, 32), 0.0)

    def upper_bound(alarms: np.ndarray, sizes: np.ndarray) -> np.ndarray:  # Clopper-Pearson
        return betaincinv(alarms / sizes + 1, np.maximum(total - alarms, 1e-6) / sizes, CONFIDENCE)

    blocks = np.array_split(np.asarray(top_scores, float), BLOCKS)
    counts = np.stack([len(x) - np.sort(x).searchsorted(thresholds, 'right') for x in blocks], 1)
    alarms = counts.sum(1)
    # A binomial count varies less than a Poisson one, by the share that is not flagged.
    dispersion = _dispersion(counts, np.array(list(map(len, blocks))))
    dispersion /= np.maximum(total - alarms, 1) / total
    return _fit(thresholds, alarms, dispersion, total / scenes, upper_bound, alarm_rate)


def _dispersion(counts: np.ndarray, lengths: np.ndarray | None = None) -> np.ndarray:
    """Return variance over mean for each row of (T, B) counts, at the worst of three scales."""
    shares = np.full(BLOCKS, 1 / BLOCKS) if lengths is None else lengths / lengths.sum()
    totals = counts.sum(1, keepdims=True)
    excess = counts - totals * shares
    squares = [
        (excess.reshape(len(counts), parts, -1).sum(2) ** 2).sum(1) * parts / (parts - 1)
        for parts in (BLOCKS, BLOCKS // 2, BLOCKS // 4)
    ]
    return np.max(squares, axis=0) / np.maximum(totals[:, 0], 1)


def _fit(
    thresholds: np.ndarray,
    alarms: np.ndarray,
    dispersion: np.ndarray,
    least_burst: float,
    upper_bound: Callable[[np.ndarray, np.ndarray], np.ndarray],
    rate: float,
) -> Fit:
    largest = np.maximum.accumulate(
        np.maximum(SAFETY * dispersion, 1)
    )  # at or above each threshold
    enough = np.append((alarms / largest >= ENOUGH_BURSTS)[:-1], True).argmax()
    depths = -logit(thresholds)
    reached = depths.searchsorted(depths + REACH, 'right') - 1
    read_at = np.maximum(np.arange(len(thresholds)), np.minimum(reached, enough))
    sizes = np.maximum(least_burst, largest[read_at])

    limit = rate * (1 + 1e-9)
    fails = upper_bound(alarms, sizes) > limit
    index = np.append(fails[1:], True).argmax()  # no score exceeds the first threshold, 1
    fit = Fit(float(thresholds[index]), int(alarms[index]), float(sizes[index]), None)
    at_best = upper_bound(np.zeros(len(sizes)), sizes)
    if not fit.alarms and (at_best[index + 1 : index + 2] > limit).any():
        return fit._replace(supported=float(at_best[max(enough, index + 1)]))
    return fit
