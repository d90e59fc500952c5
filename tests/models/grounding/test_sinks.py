import pytest
import torch

from mmdet_ovext.models.grounding.sinks import Sinks


def test_mean_by_hand():
    sinks = Sinks(24, 'mean', 'argmax', 0)
    assert sinks.vectors(torch.tensor([[1.0, 2], [3, 8]]), None).tolist() == [[[2, 5]]]
    assert (sinks.copies, sinks.num_tokens) == (24, 48)


def test_brackets_are_one_sink_of_four_tokens(ours):
    sinks = Sinks(24, 'brackets', 'argmax', 0)
    rows = sinks.vectors(torch.arange(2000.0)[:, None], ours.language_model.tokenizer)
    assert rows.tolist() == [[[1031], [1006], [1007], [1033]]]
    assert (sinks.copies, sinks.num_tokens) == (24, 120)


def test_random_sinks_are_seeded_and_spread_like_the_table():
    table = torch.tensor([[7.0], [13.0]]).expand(2, 500)  # standard deviation 3
    state = torch.get_rng_state()
    first, again, other = (Sinks(120, 'random', 'pair', s).vectors(table, None) for s in (1, 1, 2))
    assert first.shape == (120, 1, 500)
    assert (first.mean().item(), first.std().item()) == pytest.approx((0, 3), abs=0.05)
    assert torch.equal(first, again) and not torch.equal(first, other)
    assert torch.equal(torch.get_rng_state(), state)
