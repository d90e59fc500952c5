import pytest
import torch

from mmdet_ovext.export.agreement import compare_detections
from mmdet_ovext.models.detections import Detections


def found(*rows):
    """Each row is a left edge, a score and a label."""
    left, scores, labels = torch.tensor(rows).view(-1, 3).float().T
    return Detections(left[:, None] + torch.tensor([0, 0, 9, 9]), scores, labels.long())


@pytest.mark.parametrize(
    ('other', 'compared', 'unmatched'),
    [
        ([(20, 0.5001, 1), (0, 0.5, 0)], 4, 0),  # a tie in another order
        ([(0, 0.5, 0), (20, 0.5, 0)], 4, 2),
        ([(0, 0.5, 0), (20.2, 0.5, 1)], 4, 2),
        ([(0, 0.5, 0), (20, 0.49, 1)], 4, 2),
        ([(0, 0.5, 0), (20, 0.5, 1), (40, 0.30001, 1)], 4, 0),  # at the threshold
        ([(0, 0.5, 0), (20, 0.5, 1), (40, 0.31, 1)], 5, 1),
        ([(0, 0.5, 0), (20, 0.5, 1), (40, torch.nan, 1)], 5, 1),
        ([], 2, 2),
    ],
)
def test_counts(other, compared, unmatched):
    own = found((0, 0.5, 0), (20, 0.5, 1))
    result = compare_detections(own, found(*other), side=100, score_thr=0.3)
    assert result[:2] == (compared, unmatched) and result.holds == (not unmatched)


def test_errors_are_the_largest_among_matches():
    own, other = found((0, 0.5, 0), (20, 0.4, 1)), found((0.05, 0.5, 0), (20, 0.4004, 1))
    assert compare_detections(own, other, side=100)[2:] == pytest.approx((4e-4, 0.05), rel=1e-3)
