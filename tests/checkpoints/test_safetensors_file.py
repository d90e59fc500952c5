import pytest
import torch
from mmengine.runner.checkpoint import CheckpointLoader
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from mmdet_ovext.checkpoints import publish_weights, read_state_dict


def test_publishes_only_the_weights_in_fp16(tmp_path):
    tied = torch.tensor([[1.0, 2], [3, 4]]).half()
    state = {'a': tied, 'b': tied.T, 'third': torch.tensor(1 / 3), 'count': torch.tensor(70001)}
    torch.save({'state_dict': state, 'optimizer': {'m': torch.ones(9)}}, tmp_path / 'in.pth')
    out = tmp_path / 'new' / 'out.safetensors'
    publish_weights(tmp_path / 'in.pth', out)
    torch.testing.assert_close(load_file(out), {**state, 'third': state['third'].half()})
    with safe_open(out, 'pt') as file:
        assert file.metadata() == {'mmdet_ovext_format_version': '1'}


@pytest.mark.parametrize(
    ('weight', 'out', 'cause'),
    [
        (1.0, 'in.safetensors', 'could overwrite this input'),
        (1.0, 'out.pth', 'must end in .safetensors'),
        (1e6, 'out.safetensors', 'w is NaN, infinite or too large'),
    ],
)
def test_bad_requests_write_nothing(tmp_path, weight, out, cause):
    source = tmp_path / 'in.safetensors'
    save_file({'w': torch.tensor([weight])}, source)
    with pytest.raises(ValueError, match=cause):
        publish_weights(source, tmp_path / out)
    assert list(tmp_path.iterdir()) == [source]
    assert load_file(source)['w'].dtype == torch.float32


def test_only_weights_of_ours_are_replaced(tmp_path):
    for name in ('in', 'theirs'):
        save_file({'w': torch.ones(1)}, tmp_path / f'{name}.safetensors')
    with pytest.raises(ValueError, match='theirs.safetensors does not look like an output'):
        publish_weights(tmp_path / 'in.safetensors', tmp_path / 'theirs.safetensors')
    for _ in range(2):
        publish_weights(tmp_path / 'in.safetensors', tmp_path / 'ours.safetensors')


def test_a_later_format_is_refused(tmp_path):
    path = tmp_path / 'w.safetensors'
    save_file({'w': torch.ones(1)}, path, {'mmdet_ovext_format_version': '2'})
    with pytest.raises(ValueError, match='w.safetensors has format version 2'):
        read_state_dict(path)


def test_class_names_are_published_and_paths_are_not(tmp_path):
    meta = dict(dataset_meta=dict(classes=('cat',), base_classes=('cat',), ann_file='secret.json'))
    torch.save({'state_dict': {'w': torch.ones(1)}, 'meta': meta}, tmp_path / 'in.pth')
    publish_weights(tmp_path / 'in.pth', tmp_path / 'out.safetensors')
    published = CheckpointLoader.load_checkpoint(str(tmp_path / 'out.safetensors'))
    assert published['meta'] == dict(dataset_meta=dict(classes=['cat'], base_classes=['cat']))
