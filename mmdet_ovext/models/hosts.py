"""The errors for a component, or for pseudo labels, in a detector that they do not fit."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from mmdet.registry import HOOKS
from mmengine.hooks import Hook
from mmengine.runner import Runner

Method = TypeVar('Method', bound=Callable[..., Any])


def belongs_in(host: str) -> Callable[[Method], Method]:
    """Decorate a method whose arguments are not those that mmdet's detectors pass.

    A call that does not match its signature raises a ``ValueError`` that names ``host``.
    """

    def decorate(method: Method) -> Method:
        signature = inspect.signature(method)

        @wraps(method)
        def checked(self: Any, *args: Any, **kwargs: Any) -> Any:
            try:
                signature.bind(self, *args, **kwargs)
            except TypeError as error:
                raise misplaced(self, host) from error
            return method(self, *args, **kwargs)

        return cast(Method, checked)

    return decorate


def misplaced(component: object, host: str) -> ValueError:
    return ValueError(f'{type(component).__name__} does not fit this model: it belongs in {host}')


@HOOKS.register_module()
class UnknownBoxCheckHook(Hook):
    """Stops a training batch with unknown boxes unless a module has ``takes_unknown_boxes = True``.

    mmdet's heads would read their negative labels as an index, or as background.
    """

    def before_train(self, runner: Runner) -> None:
        modules = runner.model.modules()
        self.fits = any(getattr(module, 'takes_unknown_boxes', False) for module in modules)

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        if self.fits or not isinstance(data_batch, dict):
            return
        for sample in data_batch.get('data_samples', ()):
            labels = getattr(getattr(sample, 'gt_instances', None), 'labels', None)
            if labels is not None and (labels < 0).any():
                raise ValueError(
                    'the training set has unknown boxes (label -1), which this model cannot learn '
                    "from: pseudo labels belong in OVDQUO, FVLM or OLN. Set the dataset's "
                    'pseudo_file=None, or see docs/extending.md for a detector of your own'
                )
