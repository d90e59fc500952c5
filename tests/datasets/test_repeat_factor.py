from collections import Counter

import pytest
from mmdet.registry import DATA_SAMPLERS

from mmdet_ovext.datasets.repeat_factor import repeat_factors


class Labels(list):
    get_cat_ids = list.__getitem__


# Class 0 is in 1 image of 16, class 1 in 4, and class 2 in 12.
IMAGES = Labels([[0, 0, 1], [1], [1], [1, 2], *[[2]] * 11, []])


def sampler(**options):
    return DATA_SAMPLERS.build(dict(type='RepeatFactorSampler', dataset=IMAGES, seed=0, **options))


def test_factors_by_hand():
    assert repeat_factors(IMAGES, 0.25) == [2, *[1] * 15]
    assert repeat_factors(IMAGES, 1) == pytest.approx([4, 2, 2, 2, *[(4 / 3) ** 0.5] * 11, 1])


def test_images_are_drawn_in_proportion_and_the_epoch_keeps_its_length():
    draws, counts = sampler(threshold=0.25), Counter()
    for epoch in range(2000):
        draws.set_epoch(epoch)
        counts.update(draws)
    assert counts.total() == 2000 * len(IMAGES) == 2000 * len(draws)
    shares = [counts[index] / counts.total() for index in range(16)]
    assert shares == pytest.approx([2 / 17, *[1 / 17] * 15], abs=0.005)


def test_ranks_share_out_the_draw_of_a_single_process(monkeypatch):
    whole = list(sampler())
    for rank in (0, 1):
        monkeypatch.setattr('mmengine.dataset.sampler.get_dist_info', lambda r=rank: (r, 2))
        assert list(sampler()) == whole[rank::2]


@pytest.mark.parametrize('option', [dict(threshold=-1), dict(threshold=10), dict(shuffle=False)])
def test_a_bad_option_is_named(option):
    with pytest.raises(ValueError, match=f'sampler.{next(iter(option))}'):
        sampler(**option)
