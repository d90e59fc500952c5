import copy

import pytest
import torch
from torch.testing import assert_close

from mmdet_ovext.engine import MuonAdamW
from mmdet_ovext.engine.muon import orthogonalize


def descend(optimizer, steps):
    """Feed seeded gradients, and return the one parameter."""
    (parameter,) = optimizer.param_groups[0]['params']
    for step in steps:
        parameter.grad = torch.randn(parameter.shape, generator=torch.manual_seed(step))
        optimizer.step()
    return parameter


@pytest.mark.parametrize('shape', [(32, 80), (80, 32)])
def test_singular_values_come_near_one_and_the_vectors_stay(shape):
    left, _, right = torch.linalg.svd(torch.randn(shape, generator=torch.manual_seed(0)), False)
    middle = left.T @ orthogonalize(left * torch.logspace(-1.5, 0, 32) @ right) @ right.T
    assert_close(middle, middle.diag().diag(), atol=1e-4, rtol=0)
    assert_close(middle.diag(), torch.ones(32), atol=0.35, rtol=0)
    assert not orthogonalize(torch.zeros(shape)).any()


@pytest.mark.parametrize(('shape', 'muon'), [((64,), True), ((4, 64), True), ((64, 64), False)])
def test_vectors_output_layers_and_excepted_tables_follow_adamw(shape, muon):
    options = dict(lr=0.01, betas=(0.8, 0.95), weight_decay=0.1)
    ours = MuonAdamW([dict(params=[torch.ones(shape)], muon=muon)], **options)
    oracle = torch.optim.AdamW([torch.ones(shape)], **options)
    assert_close(descend(ours, range(5)), descend(oracle, range(5)))


@pytest.mark.skipif(not hasattr(torch.optim, 'Muon'), reason='this torch has no Muon')
def test_a_convolution_follows_torchs_muon_on_its_matrix():
    ours = MuonAdamW([torch.ones(40, 16, 2, 2)], 0.01, matrix_lr_mult=3, weight_decay=0.1)
    oracle = torch.optim.Muon(
        [torch.ones(40, 64)], 0.03, weight_decay=0.1, momentum=0.9, adjust_lr_fn='match_rms_adamw'
    )
    # The weights move by about 0.03, and the oracle rounds to bf16.
    assert_close(descend(ours, range(5)).flatten(1), descend(oracle, range(5)), atol=2e-3, rtol=0)


@pytest.mark.parametrize('shape', [(8,), (32, 32)])
def test_a_resumed_optimiser_takes_the_same_steps(shape):
    first = MuonAdamW([torch.ones(shape)], 0.01)
    second = MuonAdamW([descend(first, range(3)).clone()], 1.0)
    second.load_state_dict(copy.deepcopy(first.state_dict()))
    assert torch.equal(descend(first, range(3, 6)), descend(second, range(3, 6)))
