import numpy as np
import pytest
from scipy.stats import binomtest

from mmdet_ovext.evaluation.alarm_rate import (
    alarm_threshold,
    alarms_allowed,
    images_needed,
    lowest_rate,
    round_up,
)


@pytest.mark.parametrize('rate, needed', [(0.96, 1), (0.5, 5), (0.05, 59), (0.01, 299)])
def test_the_fewest_images_allow_no_alarm(rate, needed):
    assert (images_needed(rate), alarms_allowed(needed, rate)) == (needed, 0)
    with pytest.raises(ValueError, match=f'at least {needed} .* there are {needed - 1}$'):
        alarms_allowed(needed - 1, rate)


@pytest.mark.parametrize('count, rate', [(92, 0.05), (93, 0.05), (1000, 0.01), (20, 0.5)])
def test_it_is_the_most_that_clopper_and_pearsons_bound_allows(count, rate):
    def bound(alarms):
        return binomtest(alarms, count, alternative='less').proportion_ci(0.95).high

    allowed = alarms_allowed(count, rate)
    assert bound(allowed) <= rate < bound(allowed + 1)


def test_the_rate_that_is_offered_is_accepted():
    assert [round_up(lowest_rate(count)) for count in (1, 20, 59)] == [0.96, 0.14, 0.05]
    assert all(images_needed(round_up(lowest_rate(count))) <= count for count in range(1, 3000))


def test_thresholds_by_hand():
    scores = np.arange(93) / 100  # 93 images allow one alarm at 5%
    assert alarm_threshold(scores, 0.05) == 0.91
    assert alarm_threshold(scores[:92], 0.05) == 0.91
    assert alarm_threshold([0.7] + [0] * 92, 0.05) == 0


@pytest.mark.parametrize('rate', [0, 1, 5, -0.1, 1e-300, float('nan')])
def test_bad_rates(rate):
    with pytest.raises(ValueError, match='5% is 0.05'):
        images_needed(rate)


@pytest.mark.parametrize('count', [59, 93, 500])
@pytest.mark.parametrize('levels', [20, 10**9])  # many ties, and none
def test_the_promise_over_three_classes_holds_as_often_as_it_says(count, levels):
    """The scores are uniform up to a scale for each class, so the true rate is known exactly."""
    rng, scales, trials = np.random.default_rng(0), np.array([0.7, 0.9, 1]), 2000
    scores = np.ceil(rng.random((trials, count, 3)) * scales * levels) / levels
    thresholds = np.array([alarm_threshold(top, 0.05) for top in scores.max(2)])
    true_rates = 1 - np.minimum(1, thresholds[:, None] / scales).prod(1)
    broken = int((true_rates > 0.05).sum())
    assert binomtest(broken, trials, 0.05, alternative='greater').pvalue > 0.01
    assert levels == 20 or broken > 0.02 * trials  # and it is not kept by being timid
