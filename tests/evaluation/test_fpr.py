import numpy as np
import pytest

from mmdet_ovext.evaluation import allowed_false_positives, false_positive_rate, threshold_for_fpr


@pytest.mark.parametrize(
    ('target', 'prompts', 'allowed'),
    [(0.01, 99, 0), (0.01, 100, 1), (0.29, 100, 29), (0.57, 100, 57), (2.5, 3, 7), (0, 50, 0)],
)
def test_allowed_boxes_are_counted_exactly(target, prompts, allowed):
    assert allowed_false_positives(target, prompts) == allowed


@pytest.mark.parametrize('target', [-0.1, float('nan'), float('inf')])
def test_impossible_target_is_refused(target):
    with pytest.raises(ValueError, match='target FPR'):
        allowed_false_positives(target, 10)


@pytest.mark.parametrize(
    ('target', 'threshold', 'achieved'),
    [
        (0.05, 0.9, 0.0),  # no box is allowed, so the best one must fall out
        (0.1, 0.7, 0.1),
        (0.2, 0.7, 0.1),  # room for one of the two tied boxes, so both fall out
        (0.3, 0.2, 0.3),
        (0.4, 0.0, 0.4),  # room for all
    ],
)
def test_threshold_by_hand(target, threshold, achieved):
    scores = np.array([0.7, 0.2, 0.9, 0.7])
    assert threshold_for_fpr(scores, 10, target) == threshold
    assert false_positive_rate(scores, 10, threshold) == achieved


def test_no_boxes_give_the_floor():
    assert threshold_for_fpr(np.empty(0), 5, 0.01, floor=0.05) == 0.05


def test_float32_scores_are_compared_at_their_true_value():
    assert false_positive_rate(np.float32([0.1]), 1, 0.1) == 1  # 0.100000001...


@pytest.mark.parametrize('seed', range(10))
def test_threshold_is_the_lowest_that_meets_the_target(seed):
    rng = np.random.default_rng(seed)
    scores, prompts = rng.integers(1, 30, 200) / 30, int(rng.integers(1, 500))
    threshold = threshold_for_fpr(scores, prompts, 0.25)
    assert false_positive_rate(scores, prompts, threshold) <= 0.25
    assert false_positive_rate(scores, prompts, threshold - 1e-9) > 0.25
