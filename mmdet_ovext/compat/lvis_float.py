"""lvis 0.5.3 uses ``np.float``, which NumPy 1.24 removed."""

import importlib.util
from types import SimpleNamespace

import numpy as np


def repair() -> bool:
    """Give lvis, and nothing else, a NumPy that still has the alias."""
    if hasattr(np, 'float') or importlib.util.find_spec('lvis') is None:
        return False
    import lvis.eval

    if 'float' not in lvis.eval.LVISEval.accumulate.__code__.co_names:
        return False
    lvis.eval.np = SimpleNamespace(**vars(np), float=float)
    return True
