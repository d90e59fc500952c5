"""Whether operations are being recorded in a graph."""

import torch

_is_exporting = getattr(torch.compiler, 'is_exporting', lambda: False)  # from torch 2.7


def is_tracing() -> bool:
    """Tell whether ``torch.export`` or ``torch.jit.trace`` is running this code.

    A graph cannot branch on a tensor's values, unrolls every loop, and must leave no tensor in a
    cache. Shortcuts of those kinds step aside for it.
    """
    return _is_exporting() or torch.jit.is_tracing()
