"""The error for a component inside a detector that it does not fit."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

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
