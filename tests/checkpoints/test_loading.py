import copy

import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from mmdet_ovext.checkpoints import load_weights

WRITERS = {
    'safetensors': save_file,
    'pth': lambda state, path: torch.save({'state_dict': state}, path),
    'bare': torch.save,
    'ddp': lambda state, path: torch.save({f'module.{k}': v for k, v in state.items()}, path),
}


@pytest.fixture
def model():
    return nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3))


@pytest.fixture
def state(model):
    return {key: torch.full_like(value, 7) for key, value in model.state_dict().items()}


@pytest.fixture(params=WRITERS)
def write(request, tmp_path):
    def write(state):
        path = tmp_path / f'my weights.{request.param}'
        WRITERS[request.param](state, path)
        return path

    return write


def test_loads(model, state, write):
    load_weights(model, write(state))
    torch.testing.assert_close(dict(model.state_dict()), state)


def test_one_error_names_the_file_and_every_fault(model, state, write):
    before = copy.deepcopy(model.state_dict())
    del state['0.bias']
    state.update({'extra': torch.ones(1), '0.weight': torch.ones(4, 2)})
    path = write(state)
    with pytest.raises(ValueError) as error:
        load_weights(model, path)
    assert str(error.value) == (
        f'{path} does not fit Sequential: 1 key missing (0.bias); 1 key unexpected (extra); '
        '1 key of the wrong shape (0.weight is (4, 2), not (3, 2))'
    )
    torch.testing.assert_close(model.state_dict(), before)


def test_ignored_keys_may_be_extra_or_missing(model, state, write):
    model.ignored_checkpoint_keys = (r'llm\.', r'0\.')
    bias = model[0].bias.clone()
    del state['0.bias']
    load_weights(model, write({**state, 'llm.head': torch.ones(1)}))
    assert torch.equal(model[0].bias, bias) and (model[0].weight == 7).all()
    with pytest.raises(ValueError, match=r'unexpected \(my.llm.head\)'):
        load_weights(model, write({**state, 'my.llm.head': torch.ones(1)}))


@pytest.mark.parametrize('name', ['gone.pth', 'gone.safetensors'])
def test_missing_file(model, tmp_path, name):
    with pytest.raises(FileNotFoundError, match=f'{name}: no such checkpoint'):
        load_weights(model, tmp_path / name)


@pytest.mark.parametrize('share', [0, 0.01, 0.5, 0.99])
def test_truncated_file(model, state, write, share):
    path = write(state)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(ValueError, match=f'{path.name} is damaged'):
        load_weights(model, path)


@pytest.mark.parametrize('content', [[1], {}, {'model': {'w': torch.ones(1)}}, {'state_dict': 1}])
def test_other_pickles(model, tmp_path, content):
    torch.save(content, tmp_path / 'other.pth')
    with pytest.raises(ValueError, match='other.pth holds'):
        load_weights(model, tmp_path / 'other.pth')


def test_code_is_refused(model, code_pickle):
    with pytest.raises(ValueError, match='code.pth .*mkdir, which could run code'):
        load_weights(model, code_pickle)
