import pytest
import torch
from torch import nn

from mmdet_ovext.models.clip.frozen import Frozen
from mmdet_ovext.models.ema import ScaledEMA


def averages(values, **options):
    model = nn.Linear(1, 1)
    ema = ScaledEMA(model, **options)
    for value in values:
        nn.init.constant_(model.weight, value)
        ema.update_parameters(model)
        yield ema.module.weight.item()


def test_the_average_by_hand():
    """The momenta are 1, 4/5 and 4/6."""
    assert list(averages([10, 20, 30])) == pytest.approx([10, 18, 26])
    assert list(averages([10, 20, 30], window=1)) == pytest.approx([10, 15, 20])


@pytest.mark.parametrize('steps', [50, 2000])
def test_the_first_half_of_any_schedule_counts_a_sixteenth(steps):
    *_, last = averages([1] * (steps // 2) + [0] * (steps // 2))
    assert last == pytest.approx(1 / 16, abs=0.01)


def test_the_releases_momentum_is_reached_at_the_end_of_its_schedule():
    average = torch.zeros(1)
    ScaledEMA(nn.Linear(1, 1)).avg_func(average, torch.ones(1), 100_000)
    assert average.item() == pytest.approx(4e-5, rel=1e-3)


def test_frozen_networks_are_shared_and_the_rest_is_copied():
    model = nn.Sequential(Frozen(nn.Linear(1, 1)), nn.Linear(1, 1))
    copy = ScaledEMA(model).module
    assert copy[0].net is model[0].net
    assert copy[1].weight.data_ptr() != model[1].weight.data_ptr()
    assert model[1].weight.requires_grad


@pytest.mark.parametrize('window', [0, 2000])
def test_a_window_that_is_no_share_is_refused(window):
    with pytest.raises(ValueError, match='window must be above 0 and at most 1'):
        ScaledEMA(nn.Linear(1, 1), window=window)
