"""The one check of a class list, shared by every route that takes class names."""

from collections.abc import Iterable, Set

MAX_CLASSES = 50_000
MAX_NAME_LENGTH = 500


def class_names(text: str | Iterable[str]) -> tuple[str, ...]:
    """Check a class list and return it as a tuple, in the caller's order and spelling.

    Args:
        text: Class names. A plain string is one class.

    Raises:
        ValueError: If the list is empty, unordered or longer than ``MAX_CLASSES``, or a name is
            not a string, blank, longer than ``MAX_NAME_LENGTH`` or repeated. The text encoders
            ignore case, underscores and extra spaces, so ``'Cat'`` repeats ``'cat'``.
    """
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
