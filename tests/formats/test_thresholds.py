import math

import numpy as np
import pytest

from mmdet_ovext.formats.thresholds import copyable_threshold, format_threshold, with_margin


@pytest.mark.parametrize(
    'threshold, lowest_kept, text',
    [
        (0.35577214, 0.35581, '0.3558'),
        (0.35577214, math.inf, '0.358'),
        (-2.0, 5, '-1.99'),
        (0, 0.5, '0'),
        (0.1 + 0.2, math.nextafter(0.1 + 0.2, 1), '0.30000000000000004'),
    ],
)
def test_by_hand(threshold, lowest_kept, text):
    assert format_threshold(copyable_threshold(threshold, lowest_kept)) == text


def test_a_copied_threshold_lies_between_the_scores_on_either_side():
    rng = np.random.default_rng(0)
    for score, gap in 10 ** rng.uniform(-9, 0, (2000, 2)):
        kept = float(score * (1 + gap))
        assert score < float(format_threshold(copyable_threshold(float(score), kept))) < kept
        assert 0.99e-4 < with_margin(float(score) / 2) / (score / 2) - 1 < 3.01e-4
    assert (with_margin(0), with_margin(1)) == (0, 1)
