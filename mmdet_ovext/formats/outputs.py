"""Output files that appear whole or not at all, and never in place of an input."""

import glob
import hashlib
import json
import os
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO


class WriteError(OSError):
    """A failed write, with a message that names the file already."""


def refuse_overwriting(inputs: Iterable[str | os.PathLike], *outputs: str | os.PathLike) -> None:
    """Raise ``ValueError`` if an input is an output file, or lies in an output folder."""
    targets = {os.path.join(os.path.realpath(output), ''): output for output in outputs}
    for path in inputs:
        place = os.path.join(os.path.realpath(path), '')
        for target, output in targets.items():
            if place.startswith(target):
                raise ValueError(f'{path}: the output {output} could overwrite this input')


def refuse_foreign(path: Path, opening: str) -> None:
    """Raise ``ValueError`` if a file is there already, and does not begin as ours do."""
    if path.is_file():
        with path.open('rb') as file:
            if file.read(len(expected := opening.encode())) != expected:
                raise ValueError(
                    f'{path} does not look like an output of this command, and would be replaced: '
                    'move it, or choose another output'
                )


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
            _remove_partial_files(path.parent, glob.escape(path.name))
            with stack.enter_context(atomic_path(path)).open('wb') as file:
                file.writelines(piece.encode(errors='backslashreplace') for piece in pieces)
                file.flush()
                os.fsync(file.fileno())  # the caller may be about to drop its journal


class PictureFolder:
    """A folder whose files from earlier runs can be told from the user's, and removed.

    A ledger has a hash of the name and content of each file written, even by a run that was
    killed. So a file that a user added, renamed or edited is never removed.

    Args:
        ledger: A hidden file in the folder.
        *patterns: Globs that between them match every name, such as ``'*.jpg'``.

    Attributes:
        stamps: The hash of each file of this run, by name.
    """

    def __init__(self, ledger: Path, *patterns: str) -> None:
        self.ledger, self.folder, self.patterns = ledger, ledger.parent, patterns
        self.stamps: dict[str, str] = {}
        self.folder.mkdir(parents=True, exist_ok=True)
        ledger.touch()
        for pattern in patterns:
            _remove_partial_files(self.folder, pattern)

    @contextmanager
    def writing(self, name: str, suffix: str = '') -> Iterator[Path]:
        """Do as :func:`atomic_path` does, for a file in the folder."""
        with atomic_path(self.folder / name, suffix) as partial:
            yield partial
            self.stamps[name] = _stamp(name, partial)
            with self.ledger.open('a') as file:
                file.write(f'\n{self.stamps[name]}')

    def write(self, name: str, content: bytes) -> None:
        """Write a file atomically."""
        with self.writing(name) as partial:
            partial.write_bytes(content)

    def keep(self, name: str, stamp: str) -> bool:
        """Count a file of a killed run among this run's, if it is still as that run wrote it."""
        if _stamp(name, self.folder / name) == stamp:
            self.stamps[name] = stamp
        return name in self.stamps

    def remove_stale(self) -> None:
        """Remove the files of earlier runs."""
        if stale := set(self.ledger.read_text().split()).difference(self.stamps.values()):
            for path in [path for pattern in self.patterns for path in self.folder.glob(pattern)]:
                if path.name not in self.stamps and _stamp(path.name, path) in stale:
                    path.unlink()
        write_together({self.ledger: (f'{stamp}\n' for stamp in self.stamps.values())})


@contextmanager
def replace_pictures(ledger: Path, pattern: str) -> Iterator[Callable[[str, bytes], None]]:
    """Write files by name in a :class:`PictureFolder`, and at the end remove the stale ones."""
    pictures = PictureFolder(ledger, pattern)
    yield pictures.write
    pictures.remove_stale()


def _stamp(name: str, path: Path) -> str:
    if not path.is_file():
        return ''
    result = hashlib.sha256(os.fsencode(name) + b'/')
    with path.open('rb') as file:
        while block := file.read(1 << 20):
            result.update(block)
    return result.hexdigest()


def _remove_partial_files(folder: Path, pattern: str) -> None:
    for path in list(folder.glob(f'.{pattern}.{"[0-9a-f]" * 8}.part*')):
        path.unlink()
