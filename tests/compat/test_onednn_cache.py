import os
import re
import subprocess
import sys

import pytest

from mmdet_ovext.compat import REPAIRS, onednn_cache

PROGRAM = """
import torch
from mmdet_ovext.ops.linear import linear

for rows in [*range(300, 600), 599, 300]:
    linear(torch.ones(rows, 128), torch.ones(128, 128))
"""


@pytest.mark.skipif(not REPAIRS['onednn_cache'], reason='needs AVX-512')
def test_old_kernels_are_dropped():
    env = {key: value for key, value in os.environ.items() if 'CACHE_CAPACITY' not in key}
    env['ONEDNN_VERBOSE'] = '2'
    printed = subprocess.check_output([sys.executable, '-c', PROGRAM], env=env, text=True)
    made = re.findall(r'create:cache_miss.*[cx]128', printed)
    assert len(made) == 301  # the last shape was kept, and the first was not


@pytest.mark.parametrize(('capability', 'expected'), [('AVX512', '256'), ('AVX2', None)])
def test_the_users_number_and_other_processors_are_left_alone(monkeypatch, capability, expected):
    monkeypatch.setattr('torch.backends.cpu.get_cpu_capability', lambda: capability)
    monkeypatch.setattr(os, 'environ', env := dict(LRU_CACHE_CAPACITY='7'))
    assert onednn_cache.repair() == bool(expected)
    assert (env['LRU_CACHE_CAPACITY'], env.get('ONEDNN_PRIMITIVE_CACHE_CAPACITY')) == (
        '7',
        expected,
    )
