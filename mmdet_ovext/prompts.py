"""The one check of a class list, shared by every route that takes class names."""

import os
import re
from collections.abc import Iterable, Set

Classes = str | Iterable[str] | os.PathLike

MAX_CLASSES = 50_000
MAX_NAME_LENGTH = 500
_MAX_FILE_LENGTH = MAX_CLASSES * (MAX_NAME_LENGTH + 1)
_NOT_TEXT = re.compile('[\0\ud800-\udfff]')  # how bytes of another encoding arrive
_MARKUP = re.compile(r'[\[{]|[-*•]\s|\d+[.:)]\s')


def class_names(text: Classes) -> tuple[str, ...]:
    """Check a class list and return it as a tuple, in the caller's order and spelling.

    Args:
        text: Class names. A plain string is one class, and a ``Path`` is a text file of names.

    Raises:
        ValueError: If the list is empty, unordered or longer than ``MAX_CLASSES``, or a name is
            not a string, blank, longer than ``MAX_NAME_LENGTH`` or repeated. The text encoders
            ignore case, underscores and extra spaces, so ``'Cat'`` repeats ``'cat'``.
    """
    if isinstance(text, os.PathLike):
        return _read_class_file(text)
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


def _read_class_file(path: os.PathLike) -> tuple[str, ...]:
    """Read one name per line, passing over blank lines and those that start with ``#``."""
    try:
        with open(path, encoding='utf-8-sig') as file:
            text = file.read(_MAX_FILE_LENGTH + 1)
        if len(text) > _MAX_FILE_LENGTH:
            raise ValueError(f'too long for a list of at most {MAX_CLASSES:,} classes')
        # A spreadsheet adds separators for its empty columns, and quotes.
        lines = (line.strip().strip(',;').strip() for line in text.splitlines())
        lines = (line[1:-1] if re.fullmatch('"[^"]*"', line) else line for line in lines)
        names = [line.strip() for line in lines if line.strip() and not line.startswith('#')]
        for name in names:
            if re.search('[\t;]|",|,\\S', name) or (len(names) == 1 and ',' in name):
                raise ValueError(
                    f'{name[:60]!r} looks like several classes or columns: give one name per line'
                )
            if _MARKUP.match(name):
                raise ValueError(
                    f'{name[:60]!r} looks like JSON, YAML or a numbered list: give one name per '
                    'line, and nothing else'
                )
        return class_names(names)
    except (FileNotFoundError, IsADirectoryError):
        raise FileNotFoundError(f'{path}: no such file') from None
    except UnicodeDecodeError:
        raise ValueError(f'{path}: not UTF-8 text: save it as UTF-8') from None
    except ValueError as error:
        raise ValueError(f'{path}: {error}') from None


def plain_name(name: str) -> str:
    """Return a name as the text encoders read it: without case, underscores or extra spaces."""
    return ' '.join(name.lower().replace('_', ' ').split())
