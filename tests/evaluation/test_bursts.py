import numpy as np
import pytest
from scipy.stats import binomtest, chi2

from mmdet_ovext.evaluation.alarm_rate import alarm_threshold
from mmdet_ovext.evaluation.bursts import (
    DAY,
    fit_frames,
    fit_visits,
    seconds_needed,
    threshold_grid,
)

GRID = threshold_grid(0.1)


def fit(days, scores, length, rate, **options):
    starts = [np.asarray(days)[np.asarray(scores) > threshold] * DAY for threshold in GRID]
    return fit_visits(GRID, starts, length * DAY, rate, **options)


def test_the_least_footage_supports_the_rate_with_no_visit():
    assert seconds_needed(1, burst=1) == pytest.approx(2.9957 * DAY, rel=1e-4)
    days = seconds_needed(10) / DAY
    assert fit([], [], days, 10) == (0.1, 0, 10, None)
    assert fit([1], [0.5], days, 10) == (GRID[GRID >= 0.5][-1], 0, 10, None)


@pytest.mark.parametrize('rate', [1, 2, 4])
def test_evenly_spread_visits_get_the_poisson_bound(rate):
    """Each threshold lets in 16 more, one in each block."""
    scores = np.repeat((GRID[20:40] + GRID[21:41]) / 2, 16)
    found = fit(np.tile(np.arange(16) * 2 + 1, 20), scores, 32, rate, burst=1)
    bound = [chi2.ppf(0.95, 2 * count + 2) / 2 / 32 for count in (found.alarms, found.alarms + 16)]
    assert bound[0] <= rate < bound[1] and found.burst == 1


def test_one_burst_is_not_forty_independent_visits():
    days, scores = 3 + np.arange(40) / 1000, np.full(40, 0.2)
    assert fit(np.arange(40) / 4, scores, 10, 10).threshold == 0.1
    short = fit(days, scores, 10, 10)
    # Its size counts as 50, and 10 days support 3 x 50 / 10 a day. Four times its odds is 0.5.
    assert short.supported == pytest.approx(14.98, abs=0.01) and 0.48 < short.threshold < 0.53
    enough = fit(days, scores, 16, 10)
    assert enough == (GRID[GRID >= 0.2][-1], 0, pytest.approx(50), None)


def test_a_threshold_that_joins_visits_is_not_taken_for_a_quiet_one():
    flicker = np.linspace(0, 5 * DAY, 500)
    starts = [[] if x >= 0.4 else flicker if x > 0.3 else [0] for x in GRID]
    assert fit_visits(GRID, starts, 5 * DAY, 10).threshold == GRID[GRID >= 0.4][-1]


def test_the_daily_promise_holds_in_bursts():
    """Three bursts a day, of 1 to 29 visits with one uniform score: the true rate is known."""
    rng, rates = np.random.default_rng(0), []
    for _ in range(200):
        sizes = rng.integers(1, 30, rng.poisson(3 * 20))
        days, scores = (np.repeat(rng.random(len(sizes)) * top, sizes) for top in (20, 0.8))
        rates.append(3 * 15 * max(0, 1 - fit(days, scores, 20, 10).threshold / 0.8))
    assert np.mean(np.array(rates) > 10) <= 0.05 and np.mean(rates) > 2  # and not by being timid


@pytest.mark.parametrize('scenes', [400, 1200])  # as they are, and each taken for three
def test_the_promise_holds_for_correlated_frames(scenes):
    rng = np.random.default_rng(0)
    series = [np.repeat(rng.random(400) / 2, 9) for _ in range(150)]
    rates = 1 - 2 * np.array([fit_frames(x, scenes, 0.05).threshold for x in series])
    naive = 1 - 2 * np.array([alarm_threshold(x, 0.05) for x in series])
    assert np.mean(rates > 0.05) <= 0.05 < 0.2 < np.mean(naive > 0.05)
    assert np.median(rates) > 0.01


def test_evenly_spread_alarms_get_the_binomial_bound_over_scenes():
    scores = np.tile(np.arange(100) / 200, 16)
    found = fit_frames(scores, 400, 0.1)  # four frames to a scene

    def bound(alarms):
        return binomtest(alarms // 4, 400, alternative='less').proportion_ci(0.95).high

    assert found.alarms == (scores > found.threshold).sum() and found.burst == 4
    assert bound(found.alarms) <= 0.1 < bound(found.alarms + 16)
    assert fit_frames(np.zeros(10), 5, 0.5) == (0, 0, 2, None)
