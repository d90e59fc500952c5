"""The one check of a file's format version."""

import os


def check_version(path: str | os.PathLike, found: object, newest: int) -> None:
    """Refuse a format version that this release does not read. It reads all from 1 up."""
    if found not in range(1, newest + 1):
        known = f'1 to {newest}' if newest > 1 else '1'
        raise ValueError(f'{path} has format version {found!r}; this reads {known}')
