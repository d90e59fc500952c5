import json
import shutil

import huggingface_hub
import pytest
import torch
from safetensors.torch import save_file

from mmdet_ovext.checkpoints import read_state_dict
from mmdet_ovext.checkpoints.repository import split_settings

STATE = {'a': torch.ones(2), 'b': torch.arange(3.0)}
WRITERS = {'model.safetensors': save_file, 'pytorch_model.bin': torch.save}


def write_repository(folder, name='model.safetensors', sharded=False):
    folder.mkdir(parents=True)
    if not sharded:
        return WRITERS[name](STATE, folder / name)
    shards = {key: name.replace('.', f'-{key}.') for key in STATE}
    for key, shard in shards.items():
        WRITERS[name]({key: STATE[key]}, folder / shard)
    (folder / f'{name}.index.json').write_text(json.dumps(dict(weight_map=shards)))


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A stand-in for the hub that serves ``tmp_path / 'OWNER/NAME'``. It lists the requests."""
    requests = []

    def file_exists(repository, name):
        requests.append(name)
        return (tmp_path / repository / name).is_file()

    def download(repository, name):
        root = tmp_path / 'cache' / f'models--{repository.replace("/", "--")}'
        for folder in ('refs', 'snapshots/1'):
            (root / folder).mkdir(parents=True, exist_ok=True)
        (root / 'refs/main').write_text('1')
        return shutil.copy(tmp_path / repository / name, root / 'snapshots/1')

    monkeypatch.setattr(huggingface_hub.constants, 'HF_HUB_CACHE', str(tmp_path / 'cache'))
    monkeypatch.setattr(huggingface_hub, 'file_exists', file_exists)
    monkeypatch.setattr(huggingface_hub, 'hf_hub_download', download)
    return requests


@pytest.mark.parametrize('sharded', [False, True])
@pytest.mark.parametrize('name', WRITERS)
def test_a_folder_and_the_hub_give_the_weights_and_the_hub_is_asked_once(
    hub, tmp_path, name, sharded
):
    write_repository(tmp_path / 'me/model', name, sharded)
    file = name + '.index.json' * sharded
    for location in (tmp_path / 'me/model', tmp_path / 'me/model' / file, 'hf-hub:me/model'):
        torch.testing.assert_close(read_state_dict(location), STATE)
    assert file in hub
    hub.clear()
    for location in ('hf-hub:me/model', f'hf-hub:me/model/{file}'):
        torch.testing.assert_close(read_state_dict(location), STATE)
    assert hub == []


def test_an_interrupted_download_fetches_only_the_missing_shard(hub, tmp_path):
    write_repository(tmp_path / 'me/model', sharded=True)
    read_state_dict('hf-hub:me/model')
    next((tmp_path / 'cache').rglob('model-b.safetensors')).unlink()
    hub.clear()
    torch.testing.assert_close(read_state_dict('hf-hub:me/model'), STATE)
    assert hub == ['model-b.safetensors']


def test_grounding_dinos_weights_come_from_the_hub_with_their_config(hub, tmp_path):
    (folder := tmp_path / 'me/model').mkdir(parents=True)
    save_file({'model.text_backbone.a': torch.ones(1)}, folder / 'model.safetensors')
    (folder / 'config.json').write_text('{"encoder_attention_heads": 4}')
    weights, settings = split_settings(read_state_dict('hf-hub:me/model'))
    assert (list(weights), settings) == (['model.text_backbone.a'], dict(encoder_attention_heads=4))


def test_what_is_not_there_is_named(hub, tmp_path):
    with pytest.raises(FileNotFoundError, match='hf-hub:me/gone could not .* no such repository'):
        read_state_dict('hf-hub:me/gone')
    with pytest.raises(ValueError, match='hf-hub:tiny: write hf-hub:OWNER/NAME'):
        read_state_dict('hf-hub:tiny')
    with pytest.raises(FileNotFoundError, match='holds none of model.safetensors'):
        read_state_dict(tmp_path)
    write_repository(tmp_path / 'model', sharded=True)
    (tmp_path / 'model/model-b.safetensors').unlink()
    with pytest.raises(FileNotFoundError, match='model-b.safetensors: no such'):
        read_state_dict(tmp_path / 'model')
    with pytest.raises(FileNotFoundError, match='gone.index.json'):
        read_state_dict(tmp_path / 'gone.index.json')


@pytest.mark.parametrize('index', ['{', '[]', '{"weight_map": {"a": "../other.safetensors"}}'])
def test_a_damaged_index(tmp_path, index):
    (tmp_path / 'model.safetensors.index.json').write_text(index)
    with pytest.raises(ValueError, match='index.json is damaged'):
        read_state_dict(tmp_path)


def test_code_in_a_repository_is_refused(tmp_path, code_pickle):
    code_pickle.rename(tmp_path / 'pytorch_model.bin')
    with pytest.raises(ValueError, match='could run code'):
        read_state_dict(tmp_path)
