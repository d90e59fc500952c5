"""Output files that appear whole or not at all, and never in place of an input."""

import json
import os
import uuid
from collections.abc import Iterable, Iterator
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
