import pytest
import torch

from mmdet_ovext.models.ov_dquo.conditioning import cosine_boost, near_unknown


def test_only_overlap_above_the_threshold_with_an_unknown_box_gives_the_wildcard(make_targets):
    box, known = [0.5, 0.5, 0.5, 0.5], [0.1, 0.1, 0.1, 0.1]
    targets = make_targets([(box, 0, 1), (box, 2, 0.1), (known, 1, 1)], [(box, 0, 1)])
    proposals = torch.tensor([[[0.5, 0.5, 0.5, 0.3], [0.5, 0.5, 0.5, 0.25], known]] * 2)
    assert near_unknown(proposals, targets, 0.5).int().tolist() == [[1, 0, 0], [0, 0, 0]]


def test_a_boost_multiplies_the_softmax_odds():
    probabilities = (100 * cosine_boost(['cat', 'bus'], {'bus': 3, 'cow': 8})).softmax(dim=0)
    assert probabilities.tolist() == pytest.approx([0.25, 0.75])
