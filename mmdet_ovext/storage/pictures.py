"""Folders of drawn pictures, in which a run removes those of earlier runs and nothing else."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .atomic import atomic_path, remove_partial_files, write_together
from .hashes import hash_file

OUTPUT_MARKER = '.ovext-output'  # the ledger of a folder that holds only our drawn pictures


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
            remove_partial_files(self.folder, pattern)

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


def picture_name(number: int, path: Path, suffix: str) -> str:
    """The number keeps equal names apart; the cut keeps the name within any file system's limit."""
    return f'{number:05d}_{path.stem[:50]}{suffix}'


def is_in_ledger(ledger: Path, path: Path) -> bool:
    """Tell whether a file is as the :class:`PictureFolder` of this ledger wrote it."""
    return ledger.is_file() and _stamp(path.name, path) in ledger.read_text().split()


def _stamp(name: str, path: Path) -> str:
    return hash_file(path, prefix=os.fsencode(name) + b'/') if path.is_file() else ''
