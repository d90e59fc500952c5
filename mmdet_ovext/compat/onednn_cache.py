"""oneDNN and torch each keep the kernels of the last 1,024 shapes: a gigabyte if sizes vary.

An image needs about 60 of them, and a new one takes under a millisecond to make.
"""

import os

import torch

KERNELS = 256
_CAPACITIES = ('ONEDNN_PRIMITIVE_CACHE_CAPACITY', 'LRU_CACHE_CAPACITY')  # read at the first use


def cpu_has_avx512() -> bool:
    """Tell whether this is a CPU on which our matrix products go to oneDNN."""
    return torch.backends.cpu.get_cpu_capability() == 'AVX512'


def repair() -> bool:
    """Keep fewer kernels on such a CPU, unless the user has chosen a number."""
    if not cpu_has_avx512():
        return False
    for name in _CAPACITIES:
        os.environ.setdefault(name, str(KERNELS))
    return True
