import pytest
import torch

from mmdet_ovext.models.ov_dquo.conditioning import cosine_boost, near_unknown, sample_classes


def test_only_overlap_above_the_threshold_with_an_unknown_box_gives_the_wildcard(make_targets):
    box, known = [0.5, 0.5, 0.5, 0.5], [0.1, 0.1, 0.1, 0.1]
    targets = make_targets([(box, 0, 1), (box, 2, 0.1), (known, 1, 1)], [(box, 0, 1)])
    proposals = torch.tensor([[[0.5, 0.5, 0.5, 0.3], [0.5, 0.5, 0.5, 0.25], known]] * 2)
    assert near_unknown(proposals, targets, 0.5).int().tolist() == [[1, 0, 0], [0, 0, 0]]


def test_a_boost_multiplies_the_softmax_odds():
    probabilities = (100 * cosine_boost(['cat', 'bus'], {'bus': 3, 'cow': 8})).softmax(dim=0)
    assert probabilities.tolist() == pytest.approx([0.25, 0.75])


@pytest.mark.parametrize(('count', 'size'), [(1, 2), (2, 2), (4, 4), (9, 6)])
def test_sampled_classes_keep_every_box_under_its_own_name(make_targets, count, size):
    box, names = [0.5] * 4, tuple('abcdef')
    targets = make_targets([(box, 4, 1), (box, 6, 0.5), (box, 1, 1)], [(box, 4, 1)])
    torch.manual_seed(0)
    seen = set()
    for _ in range(20):
        kept, sampled = sample_classes(names, targets, count)
        assert len(kept) == size
        assert [(*kept, '*')[label] for label in sampled.labels[sampled.valid]] == list('e*be')
        seen.update(kept)
    assert seen == set('be' if size == 2 else names)
