"""Building a model whose weights are at hand, without drawing them or holding them twice."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from mmengine.runner.checkpoint import load_state_dict
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from .loading import fit_state_dict

SMALL = 2**16  # numbers in a parameter that is quickly drawn

_LIMIT = ContextVar('limit', default=math.inf)


@contextmanager
def random_fill(up_to: float) -> Iterator[None]:
    """Have new layers draw only their parameters of ``up_to`` numbers. The innermost limit holds.

    The others hold whatever the memory did, since drawing takes longer than loading. On the meta
    device, the buffers that no file holds would be lost as well.
    """
    token = _LIMIT.set(up_to)
    try:
        with _LimitedFill():
            yield
    finally:
        _LIMIT.reset(token)


class _LimitedFill(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if getattr(func, '__name__', '').endswith(('uniform_', 'normal_')):
            target = args[0] if args else kwargs['tensor']
            if isinstance(target, nn.Parameter) and target.numel() > _LIMIT.get():
                return target
        return func(*args, **kwargs)


def build_with_weights(
    build: Callable[[], nn.Module], state: dict[str, Tensor], source: str
) -> nn.Module:
    """Return ``build()`` with the weights of ``state``, whose memory it may take over.

    ``build`` may be called twice. :func:`fit_state_dict` says what fits.
    """
    for limit in (SMALL, math.inf):  # the second, if a large parameter is optional and absent
        with random_fill(up_to=limit):
            model = build()
        fitted = fit_state_dict(model, state, source)
        pairs = [(own, fitted[key]) for key, own in model.named_parameters() if key in fitted]
        if not any(own.numel() > limit and own.data_ptr() == x.data_ptr() for own, x in pairs):
            break

    taken = set()
    for own, given in pairs:
        if _layout(given) == _layout(own) and given.data_ptr() not in taken:
            own.data = given
            taken.add(given.data_ptr())
    load_state_dict(model, fitted)  # it skips what is in place
    return model


def _layout(tensor: Tensor) -> tuple:
    return tensor.device, tensor.dtype, tensor.stride(), tensor.untyped_storage().nbytes()
