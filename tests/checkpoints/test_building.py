import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from mmdet_ovext.checkpoints import building, read_state_dict
from mmdet_ovext.checkpoints.building import build_with_weights


@pytest.fixture(autouse=True)
def small(monkeypatch):
    monkeypatch.setattr(building, 'SMALL', 2)


def build():
    layers = nn.Linear(3, 3), nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Conv2d(3, 3, 2)
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)


@pytest.fixture
def state():
    torch.manual_seed(0)
    return {key: (9 * torch.rand(x.shape)).to(x.dtype) for key, x in build().state_dict().items()}


def assert_holds(model, state):
    torch.testing.assert_close(dict(model.state_dict()), state, rtol=0, atol=0)


def test_weights_are_neither_drawn_nor_copied(state):
    generator = torch.get_rng_state()
    model = build_with_weights(build, state, 'file')
    assert torch.equal(torch.get_rng_state(), generator)
    assert_holds(model, state)
    assert model[0].weight.data_ptr() == state['0.weight'].data_ptr()
    assert model[0].weight.requires_grad
    assert model[3].weight.is_contiguous(memory_format=torch.channels_last)


def test_half_precision_is_widened(state):
    half = {key: x.half() if x.is_floating_point() else x for key, x in state.items()}
    assert_holds(build_with_weights(build, half, 'file'), {k: half[k].to(state[k]) for k in state})


def test_weights_that_share_memory_in_the_file_do_not_in_the_model(state):
    state['1.weight'] = state['0.weight']
    state['0.bias'], state['1.bias'] = torch.arange(6.0).chunk(2)
    model = build_with_weights(build, state, 'file')
    assert_holds(model, state)
    memories = [parameter.untyped_storage().data_ptr() for parameter in model.parameters()]
    assert len(set(memories)) == len(memories)


@pytest.mark.parametrize(('size', 'builds'), [(2, 1), (50, 2)])
def test_an_optional_parameter_that_is_absent_starts_as_usual(state, size, builds):
    models = []

    def build_with_spare():
        models.append(model := build())
        model.spare = nn.init.uniform_(nn.Parameter(torch.zeros(size)), 5, 5)
        model.ignored_checkpoint_keys = ('spare',)
        return model

    model = build_with_weights(build_with_spare, state, 'file')
    assert_holds(model, dict(state, spare=torch.full([size], 5.0)))
    assert len(models) == builds


def test_weights_that_do_not_fit_are_refused(state):
    del state['1.bias']
    with pytest.raises(ValueError, match=r'my file does not fit .* missing \(1.bias\)'):
        build_with_weights(build, state, 'my file')


def test_overwriting_the_file_leaves_the_model_alone(state, tmp_path):
    save_file(state, path := tmp_path / 'weights.safetensors')
    model = build_with_weights(build, read_state_dict(path), 'file')
    with path.open('r+b') as file:
        file.write(bytes(path.stat().st_size))
    assert_holds(model, state)
