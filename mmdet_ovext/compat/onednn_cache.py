"""oneDNN and torch each keep the kernels of the last 1,024 shapes: a gigabyte if sizes vary.

An image needs about 60 of them, and a new one takes under a millisecond to make.
"""

import os

import torch

KERNELS = 256
_CAPACITIES = ('ONEDNN_PRIMITIVE_CACHE_CAPACITY', 'LRU_CACHE_CAPACITY')  # read at the first use


def repair() -> bool:
    """Keep fewer where our matrix products go to oneDNN, unless the user has chosen a number."""
    if torch.backends.cpu.get_cpu_capability() != 'AVX512':
        return False
    for name in _CAPACITIES:
        os.environ.setdefault(name, str(KERNELS))
    return True
