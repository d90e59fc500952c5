"""mmengine's ``pytorch`` and ``slurm`` launchers assume that every rank has a GPU."""

import atexit
import faulthandler
import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any
from unittest import mock

import mmengine.dist.utils
import torch.distributed
from mmengine.device import get_device
from mmengine.model import MMDistributedDataParallel

#: How long an exiting rank waits for a collective that it left unfinished, before it fails.
EXIT_SECONDS: float = 10

_wrappers: weakref.WeakSet[MMDistributedDataParallel] = weakref.WeakSet()


def _on_gloo(stock_launcher: Callable) -> Callable:
    @functools.wraps(stock_launcher)
    def launcher(backend: str, **options: Any) -> None:
        with mock.patch('torch.cuda.set_device'):
            stock_launcher('gloo', **options)
        atexit.register(_join_gloo_threads)

    return launcher


def _join_gloo_threads() -> None:
    """End gloo's threads while the interpreter is still whole.

    A thread frees a collective's tensors after the caller has moved on, and needs the GIL for it.
    Asking for the GIL while Python shuts down aborts the process. Only the backend's destructor
    joins the threads, so every reference to it must go, and ``destroy_process_group`` leaves DDP's.
    """
    if not torch.distributed.is_initialized():
        return
    sys.stdout.flush()
    faulthandler.dump_traceback_later(EXIT_SECONDS, exit=True)  # a crash may have left peers behind
    backend = mmengine.dist.get_default_group()._get_backend(torch.device('cpu'))
    for wrapper in _wrappers:
        del wrapper.logger, wrapper.reducer, wrapper.process_group
    torch.distributed.destroy_process_group()
    del backend  # last, since only this handle releases the GIL while it waits, on every torch
    faulthandler.cancel_dump_traceback_later()


def repair() -> bool:
    """Without an accelerator, join the ranks with gloo and give DDP no device."""
    if get_device() != 'cpu':
        return False
    stock_init = MMDistributedDataParallel.__init__

    @functools.wraps(stock_init)
    def init(self: Any, *args: Any, device_ids: Any = None, **options: Any) -> None:
        stock_init(self, *args, **options)
        _wrappers.add(self)

    MMDistributedDataParallel.__init__ = init
    launchers = mmengine.dist.utils
    launchers._init_dist_pytorch = _on_gloo(launchers._init_dist_pytorch)
    launchers._init_dist_slurm = _on_gloo(launchers._init_dist_slurm)
    return True
