import argparse
import functools
import http.server
import pickle
import threading
from collections import Counter

import numpy as np
import pytest
import torch
from mmengine.config import ConfigDict
from mmengine.logging import HistoryBuffer
from mmengine.runner.checkpoint import CheckpointLoader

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
