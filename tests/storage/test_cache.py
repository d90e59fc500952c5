import pytest
import torch
from safetensors.torch import save_file

from mmdet_ovext.storage import TensorCache

ROWS = torch.arange(1, 4001).view(4, -1) / 7


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv('OVEXT_CACHE', str(tmp_path))
    cache = TensorCache('text', max_gb=1)
    cache.put({'a': dict(rows=ROWS)})
    return cache


@pytest.mark.parametrize(
    'damage',
    [
        lambda x: x[:4096].ljust(len(x), bytes(1)),
        lambda x: x[:-1] + bytes([x[-1] ^ 1]),
        lambda x: x.replace(b'[4,1000]', b'[1000,4]'),
        lambda x: x[:4096],
    ],
    ids=['zeroed', 'one bit', 'shape', 'cut'],
)
def test_a_damaged_entry_is_a_miss(cache, damage):
    assert cache.get('a')['rows'].equal(ROWS)
    path = cache.folder / 'a.safetensors'
    path.write_bytes(damage(path.read_bytes()))
    assert cache.get('a') is None


@pytest.mark.parametrize('start, stop', [(4096, 8192), (16000, None)])
def test_an_entry_without_a_checksum_is_used_unless_it_has_a_zeroed_block(cache, start, stop):
    save_file(dict(rows=ROWS), path := cache.folder / 'a.safetensors')  # as 0.3.0 stores it
    assert cache.get('a')['rows'].equal(ROWS)
    content = bytearray(path.read_bytes())
    content[start:stop] = bytes(len(content[start:stop]))
    path.write_bytes(content)
    assert cache.get('a') is None
