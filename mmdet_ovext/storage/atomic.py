"""Output files that appear whole or not at all."""

import glob
import json
import os
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO


class WriteError(OSError):
    """A failed write, with a message that names the file already."""


@contextmanager
def atomic_path(path: str | os.PathLike, suffix: str = '') -> Iterator[Path]:
    """Name a temporary file that takes the place of ``path`` once the block has succeeded.

    Args:
        path: The output.
        suffix: Ends the temporary name, for a writer that chooses its format by it.
    """
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f'.{path.name}.{uuid.uuid4().hex[:8]}.part{suffix}')
    try:
        yield partial
        partial.replace(path)
    except WriteError:
        raise
    except OSError as error:
        raise WriteError(f'{path}: cannot be written: {error.strerror or error}') from error
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def atomic_write(path: str | os.PathLike) -> Iterator[BinaryIO]:
    """Open a temporary file that takes the place of ``path`` once the block has succeeded."""
    with atomic_path(path) as partial, partial.open('wb') as file:
        yield file


def write_json(path: str | os.PathLike, content: Any) -> None:
    """Write a JSON file atomically."""
    with atomic_write(path) as file:
        file.write(json.dumps(content).encode() + b'\n')


def write_together(files: Mapping[Path, Iterable[str]]) -> None:
    """Write UTF-8 files piece by piece, and replace none of them unless all could be written.

    The first file appears last. What a killed run left of their temporary files is removed.
    """
    with ExitStack() as stack:
        for path, pieces in files.items():
            remove_partial_files(path.parent, glob.escape(path.name))
            with stack.enter_context(atomic_path(path)).open('wb') as file:
                file.writelines(piece.encode(errors='backslashreplace') for piece in pieces)
                file.flush()
                os.fsync(file.fileno())  # the caller may be about to drop its journal


def remove_partial_files(folder: Path, pattern: str) -> None:
    """Remove what killed runs left of the files whose names match a glob."""
    for path in list(folder.glob(f'.{pattern}.{"[0-9a-f]" * 8}.part*')):
        path.unlink()
