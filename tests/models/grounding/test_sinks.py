import pytest
import torch

from mmdet_ovext.models.grounding.sinks import Sinks


def test_mean_by_hand():
    sinks = Sinks(24, 'mean', 'argmax', 0)
    assert sinks.vectors(torch.tensor([[1.0, 2], [3, 8]]), None).tolist() == [[[2, 5]]]
    assert (sinks.copies, sinks.num_tokens(None)) == (24, 48)


def test_brackets_are_one_sink_of_four_tokens(ours):
    sinks = Sinks(24, 'brackets', 'argmax', 0)
    rows = sinks.vectors(torch.arange(2000.0)[:, None], ours.language_model.tokenizer)
    assert rows.tolist() == [[[1031], [1006], [1007], [1033]]]
    assert (sinks.copies, sinks.num_tokens(ours.language_model.tokenizer)) == (24, 120)


def test_a_string_is_one_sink_of_its_tokens_as_written(ours):
    tokenizer, sinks = ours.language_model.tokenizer, Sinks(3, 'text:A (b)_!', 'argmax', 0)
    rows = sinks.vectors(torch.arange(2000.0)[:, None], tokenizer)
    assert tokenizer.convert_ids_to_tokens(rows.flatten().int().tolist()) == list('a(b)_!')
    assert (sinks.copies, sinks.num_tokens(tokenizer)) == (3, 3 * 7)


def test_a_string_equals_mmdet_asked_for_it_as_extra_classes(grounding, ours, stock, monkeypatch):
    for test_cfg in (stock.test_cfg, stock.bbox_head.test_cfg):
        monkeypatch.setitem(test_cfg, 'max_per_img', 20 * 4)
    expected = grounding.predict(stock, ('cat', *['nothing at all'] * 3))
    expected = expected[expected.labels == 0]
    sinks = dict(num_sinks=3, init='text:nothing at all', discard='pair')
    grounding.assert_same(grounding.predict(ours, 'cat', sinks=sinks), expected)
    with pytest.raises(AssertionError):
        found = grounding.predict(ours, 'cat', sinks=dict(sinks, init='text:nothing'))
        grounding.assert_same(found, expected)


@pytest.mark.parametrize(
    'init, message',
    [
        ('meen', "or 'text:STRING', got 'meen'"),
        ('[()]', "or 'text:STRING'"),
        (None, 'got None'),
        ('text: ', 'printable characters'),
        ('text:a\nb', 'printable characters'),
        ('text:' + 'a' * 201, '1 to 200'),
        ('text:😀', "not in the model's vocabulary"),
        ('text:' + '!' * 10, 'lower num_sinks'),
    ],
)
def test_an_unusable_initialisation_is_named(grounding, ours, init, message):
    with pytest.raises(ValueError, match=message):
        grounding.predict(ours, 'cat', sinks=dict(init=init))


def test_random_sinks_are_seeded_and_spread_like_the_table():
    table = torch.tensor([[7.0], [13.0]]).expand(2, 500)  # standard deviation 3
    state = torch.get_rng_state()
    first, again, other = (Sinks(120, 'random', 'pair', s).vectors(table, None) for s in (1, 1, 2))
    assert first.shape == (120, 1, 500)
    assert (first.mean().item(), first.std().item()) == pytest.approx((0, 3), abs=0.05)
    assert torch.equal(first, again) and not torch.equal(first, other)
    assert torch.equal(torch.get_rng_state(), state)
