"""The one check of a class list, shared by every route that takes class names."""

import os
import re
from collections.abc import Iterable, Set

from .files import read_class_file
from .lists import looks_like_list

Classes = str | Iterable[str] | os.PathLike

MAX_CLASSES = 50_000
MAX_NAME_LENGTH = 500
_NOT_TEXT = re.compile('[\0\ud800-\udfff]')  # how bytes of another encoding arrive


def class_names(text: Classes) -> tuple[str, ...]:
    """Check a class list and return it as a tuple, in the caller's order and spelling.

    Args:
        text: Class names. A plain string is one class, and a ``Path`` is a class file.

    Raises:
        ValueError: If a name looks like several, or :func:`category_names` refuses the list.
    """
    if isinstance(text, os.PathLike):
        try:
            return class_names(read_class_file(text))
        except ValueError as error:
            raise ValueError(f'{text}: {error}') from None
    names = category_names(text)
    for name in names:
        if looks_like_list(name):
            raise ValueError(
                f'{name!r} looks like several classes: give each as a name of its own, as in '
                """--classes cat "traffic light" or ['cat', 'traffic light']; """
                'if it is one class, leave out the punctuation'
            )
    return names


def category_names(text: Classes) -> tuple[str, ...]:
    """Check names that a data set or a stored file lists: each is one class, however it is spelt.

    Raises:
        ValueError: If the list is empty, unordered or longer than ``MAX_CLASSES``, or a name is
            not a string, blank, longer than ``MAX_NAME_LENGTH`` or repeated. The text encoders
            ignore case, underscores and extra spaces, so ``'Cat'`` repeats ``'cat'``.
    """
    if isinstance(text, os.PathLike):
        return class_names(text)
    if isinstance(text, str):
        text = (text,)
    if not isinstance(text, Iterable) or isinstance(text, Set):
        raise ValueError(f'classes must be a name or an ordered list of names, got {text!r}')
    names = tuple(text)
    if not names:
        raise ValueError('the class list is empty: give at least one name')
    if len(names) > MAX_CLASSES:
        raise ValueError(f'{len(names):,} classes were given; the limit is {MAX_CLASSES:,}')

    seen: dict[str, str] = {}
    for name in names:
        if not isinstance(name, str):
            raise ValueError(f'class name {name!r} is not a string')
        if len(name) > MAX_NAME_LENGTH:
            raise ValueError(
                f'class name {name[:40]!r}... has {len(name):,} characters; '
                f'the limit is {MAX_NAME_LENGTH}'
            )
        if _NOT_TEXT.search(name):
            raise ValueError(f'class name {name!r} is not UTF-8 text')
        key = plain_name(name)
        if not key:
            raise ValueError(f'class name {name!r} is blank')
        if key in seen:
            raise ValueError(f'class name {name!r} is repeated (first given as {seen[key]!r})')
        seen[key] = name
    return names


def plain_name(name: str) -> str:
    """Return a name as the text encoders read it: without case, underscores or extra spaces."""
    return ' '.join(name.lower().replace('_', ' ').split())
