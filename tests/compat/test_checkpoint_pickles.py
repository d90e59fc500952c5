import argparse
import functools
import http.server
import json
import pickle
import threading
from collections import Counter

import numpy as np
import pytest
import torch
from mmengine.config import ConfigDict
from mmengine.fileio.backends import backends
from mmengine.logging import HistoryBuffer
from mmengine.runner.checkpoint import CheckpointLoader
from safetensors.torch import save_file

load = CheckpointLoader.load_checkpoint


@pytest.mark.parametrize('options', [{}, {'_use_new_zipfile_serialization': False}])
@pytest.mark.parametrize('protocol', [2, 4])
def test_reads_what_mmengine_writes(tmp_path, options, protocol):
    plain = dict(
        score=np.float64(0.25),
        names=[np.str_('dog'), b'', b'\xff'],
        milestones=Counter([8, 11]),
        config=ConfigDict(a=dict(b={1, 2})),
        size=torch.Size([2]),
    )
    tensors = [torch.nn.Parameter(torch.ones(2)), torch.ones(3).bfloat16()]
    buffers = [HistoryBuffer([1.0, 3.0], [1, 1]), HistoryBuffer()]
    content = dict(plain=plain, tensors=tensors, buffers=buffers)
    torch.save(content, tmp_path / 'c.pth', pickle_protocol=protocol, **options)
    loaded = load(str(tmp_path / 'c.pth'))
    assert loaded['plain'] == plain
    torch.testing.assert_close(loaded['tensors'], tensors)
    assert loaded['buffers'][0].statistics('mean') == 2


class Calls:
    def __init__(self, function, *args):
        self.call = function, args

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize(
    'write',
    [torch.save, functools.partial(torch.save, _use_new_zipfile_serialization=False), None],
    ids=['zip', 'stream', 'plain pickle'],
)
@pytest.mark.parametrize(
    'content',
    [Calls(eval, '1'), Calls(getattr, HistoryBuffer, '__init__'), np.array([None])],
    ids=['eval', 'getattr', 'object array'],
)
def test_refuses_anything_else(tmp_path, write, content):
    path = tmp_path / 'c.pth'
    if write:
        write({'meta': content}, path)
    else:
        path.write_bytes(pickle.dumps({'meta': content}))
    with pytest.raises(ValueError, match='c.pth .* could run code'):
        load(str(path))


@pytest.mark.filterwarnings('ignore:.*torch.jit')
def test_refuses_torchscript(tmp_path):
    torch.jit.trace(torch.nn.ReLU(), torch.ones(1)).save(str(tmp_path / 'c.pth'))
    with pytest.raises(ValueError, match='TorchScript'):
        load(str(tmp_path / 'c.pth'))


def test_downloads_go_through_the_allow_list(tmp_path, code_pickle, monkeypatch):
    monkeypatch.setenv('TORCH_HOME', str(tmp_path / 'cache'))
    monkeypatch.setenv('no_proxy', '127.0.0.1')
    torch.save({'log': HistoryBuffer([5.0], [1])}, tmp_path / 'good.pth')
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(('127.0.0.1', 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f'http://127.0.0.1:{server.server_port}'
        try:
            assert load(f'{url}/good.pth')['log'].current() == 5
            (tmp_path / 'good.pth').unlink()
            assert load(f'{url}/good.pth')['log'].current() == 5  # from the cache
            (tmp_path / 'other').mkdir()
            torch.save({'args': argparse.Namespace(lr=3)}, tmp_path / 'other/good.pth')
            assert load(f'{url}/other/good.pth')['args'].lr == 3  # the same name, another file
            with pytest.raises(ValueError, match='could run code'):
                load(f'{url}/{code_pickle.name}')
            with pytest.raises(FileNotFoundError, match='gone.pth could not be downloaded.*404'):
                load(f'{url}/gone.pth')
        finally:
            server.shutdown()


def test_a_file_that_torch_hub_cached_is_used(tmp_path, monkeypatch):
    monkeypatch.setenv('TORCH_HOME', str(tmp_path))
    monkeypatch.setattr(torch.hub, 'download_url_to_file', lambda *_, **__: pytest.fail('asked'))
    (tmp_path / 'hub/checkpoints').mkdir(parents=True)
    torch.save({'epoch': 7}, tmp_path / 'hub/checkpoints/glip_tiny.pth')
    assert load('https://127.0.0.1/models/glip_tiny.pth?download=1') == {'epoch': 7}


@pytest.mark.parametrize(
    'prefix', ['s3://b/', 'petrel://b/', 'site:s3://b/', 'open-mmlab://', 'openmmlab://']
)
def test_every_scheme_goes_through_the_allow_list(tmp_path, code_pickle, monkeypatch, prefix):
    class Store:
        def get(self, url):
            return (tmp_path / url.rpartition('/')[2]).read_bytes()

    monkeypatch.setitem(backends, 'petrel', Store)
    monkeypatch.setenv('MMENGINE_HOME', str(tmp_path))
    monkeypatch.setenv('TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD', '1')  # as before torch 2.6
    torch.save({'log': HistoryBuffer([5.0], [1])}, tmp_path / 'good.pth')
    save_file({'w': torch.ones(1)}, tmp_path / 'w.safetensors')
    aliases = {name: name for name in ('good.pth', 'w.safetensors', code_pickle.name)}
    (tmp_path / 'open_mmlab.json').write_text(json.dumps(aliases))
    with pytest.raises(ValueError, match='code.pth .* could run code'):
        load(prefix + code_pickle.name)
    assert load(prefix + 'good.pth')['log'].current() == 5
    assert load(prefix + 'w.safetensors')['state_dict'] == {'w': torch.ones(1)}


def test_no_loader_that_unpickles_is_left():
    for loader in CheckpointLoader._schemes.values():
        assert not (loader.__module__.startswith('mmengine') and 'load' in loader.__code__.co_names)
    with pytest.raises(ValueError, match='pavi://model: .* cannot be checked'):
        load('pavi://model')
