"""mmengine's ``pytorch`` launcher assumes that every rank has a GPU."""

import atexit
import functools
from typing import Any

import mmengine.dist.utils
import torch.distributed
from mmengine.device import get_device
from mmengine.model import MMDistributedDataParallel


def _init_gloo(backend: str, init_backend: str = 'torch', **options: Any) -> None:
    torch.distributed.init_process_group('gloo', **options)
    atexit.register(_leave)


def _leave() -> None:
    if torch.distributed.is_initialized():  # gloo's threads can abort an exiting interpreter
        torch.distributed.destroy_process_group()


def repair() -> bool:
    """Without an accelerator, join the ranks with gloo and give DDP no device."""
    if get_device() != 'cpu':
        return False
    stock_init = MMDistributedDataParallel.__init__

    @functools.wraps(stock_init)
    def init(*args: Any, device_ids: Any = None, **options: Any) -> None:
        stock_init(*args, **options)

    MMDistributedDataParallel.__init__ = init
    mmengine.dist.utils._init_dist_pytorch = _init_gloo
    return True
