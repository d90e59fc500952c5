"""Output files that appear whole or not at all, and never in place of an input."""

import hashlib
import json
import os
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO


def refuse_overwriting(inputs: Iterable[str | os.PathLike], output: str | os.PathLike) -> None:
    """Raise ``ValueError`` if an input is the output file, or lies in the output folder."""
    target = Path(output).resolve()
    for path in inputs:
        if Path(path).resolve().is_relative_to(target):
            raise ValueError(f'{path}: the output {output} could overwrite this input')


@contextmanager
def atomic_write(path: str | os.PathLike) -> Iterator[BinaryIO]:
    """Open a temporary file that takes the place of ``path`` once the block has succeeded."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f'.{path.name}.{uuid.uuid4().hex[:8]}.part')
    try:
        with partial.open('wb') as file:
            yield file
        partial.replace(path)
    except OSError as error:
        raise OSError(f'{path}: cannot be written: {error.strerror or error}') from error
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: str | os.PathLike, content: Any) -> None:
    """Write a JSON file atomically."""
    with atomic_write(path) as file:
        file.write(json.dumps(content).encode() + b'\n')


@contextmanager
def replace_pictures(ledger: Path, pattern: str) -> Iterator[Callable[[str, bytes], None]]:
    """Write files by name beside ``ledger``, and at the end remove those left from earlier runs.

    The ledger has a hash of the name and content of each file written, even by a run that was
    killed. So a file that a user added, renamed or edited is never removed.

    Args:
        ledger: A hidden file in the output folder.
        pattern: A glob that matches every name, such as ``'*.jpg'``.
    """
    folder, stamps = ledger.parent, []
    folder.mkdir(parents=True, exist_ok=True)
    ledger.touch()

    def write(name: str, content: bytes) -> None:
        stamps.append(_stamp(name, content))
        with ledger.open('ab') as file:
            file.write(b'\n' + stamps[-1])
        with atomic_write(folder / name) as picture:
            picture.write(content)

    yield write
    if stale := set(ledger.read_bytes().split()).difference(stamps):
        for path in folder.glob(pattern):
            if path.is_file() and _stamp(path.name, path.read_bytes()) in stale:
                path.unlink()
    with atomic_write(ledger) as file:
        file.write(b'\n'.join(stamps))


def _stamp(name: str, content: bytes) -> bytes:
    return hashlib.sha256(os.fsencode(name) + b'/' + content).hexdigest().encode()
