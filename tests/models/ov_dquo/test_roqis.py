import pytest
import torch
from torch.testing import assert_close

from mmdet_ovext.models.ov_dquo.roqis import RoQIsSelector, roqis_criterion

COSINES = torch.tensor([[0.04, 0.01], [0.1, 0.36], [-0.2, -0.1], [0.25, 0.2]])
OBJECTNESS = torch.tensor([0.81, 0.25, 0.99, 0.64])


def test_criterion_by_hand():
    expected = torch.tensor([0.2 * 0.9, 0.6 * 0.5, 0, 0.5 * 0.8])
    assert_close(roqis_criterion(COSINES, OBJECTNESS, 0.5), expected)
    # The paper's alpha: exp(0.45 ln 0.36 + 0.55 ln 0.25).
    assert roqis_criterion(COSINES, OBJECTNESS, RoQIsSelector().alpha)[1] == pytest.approx(
        0.29458, abs=1e-5
    )


@pytest.mark.parametrize(('alpha', 'kept'), [(0, [2, 0]), (0.5, [3, 1]), (1, [1, 3])])
def test_alpha_moves_the_ranking_from_objectness_to_similarity(alpha, kept):
    assert RoQIsSelector(alpha=alpha)(COSINES, OBJECTNESS, 2).tolist() == kept


def test_alpha_out_of_range():
    with pytest.raises(ValueError, match='roqis.alpha'):
        RoQIsSelector(alpha=45)
