"""Outputs of a run that never ends: a folder and a log, each within a limit on its size."""

import os
import re
from pathlib import Path

from .atomic import WriteError, write_together
from .pictures import PictureFolder, _stamp

COMPACT_AFTER = 500  # removals, after which the ledger is rewritten


class CappedFolder(PictureFolder):
    """Keeps the files of earlier runs, and removes the oldest of ours to make room.

    Args:
        ledger: A hidden file in the folder.
        names: A regex that matches the name of every file that is written.
    """

    def __init__(self, ledger: Path, names: str) -> None:
        super().__init__(ledger, '*')
        self._ours, self._removed = set(ledger.read_text().split()), 0
        files = (x for x in self.folder.iterdir() if re.fullmatch(names, x.name) and x.is_file())
        found = sorted((path.stat().st_mtime_ns, path.name, path.stat().st_size) for path in files)
        self._sizes = {name: size for _, name, size in found}  # the oldest first
        self._total = sum(self._sizes.values())

    def add(self, name: str, content: bytes, limit: float) -> Path:
        """Write a file, and leave at most ``limit`` bytes of ours. An edited file is kept."""
        path = self.folder / name
        before = _stamp(name, path)
        if before and before not in self._ours:
            return path
        limit -= 100 + (self.ledger.stat().st_size if self.ledger.exists() else 0)  # and its line
        if len(content) > limit:
            raise WriteError(f'{path}: cannot be written: it alone is over the limit on disk use')
        self._total -= self._sizes.pop(name, 0)
        while self._total + len(content) > limit:
            self._remove(next(iter(self._sizes)))
        self.write(name, content)
        self._ours.discard(before)
        self._removed += bool(before)
        self._ours.add(self.stamps.pop(name))
        self._sizes[name], self._total = len(content), self._total + len(content)
        if self._removed >= COMPACT_AFTER:
            write_together({self.ledger: (f'{stamp}\n' for stamp in self._ours)})
            self._removed = 0
        return path

    def _remove(self, name: str) -> None:
        self._total -= self._sizes.pop(name)
        if (stamp := _stamp(name, self.folder / name)) in self._ours:
            (self.folder / name).unlink()
            self._ours.remove(stamp)
            self._removed += 1


class LineLog:
    """A text file to which whole lines are added, each on disk before the call returns.

    Args:
        path: The file. It may be moved or removed between two lines, as by logrotate.
        older: What it is renamed to when it is full, in place of any such file.
        limit: When it is full, in bytes.
    """

    def __init__(self, path: Path, older: Path, limit: float) -> None:
        self.path, self.older, self.limit = path, older, limit

    def append(self, line: str) -> None:
        """Add a line, or else raise ``WriteError`` and leave the file as it was."""
        try:
            if self.path.exists() and self.path.stat().st_size + len(line) >= self.limit:
                self.path.replace(self.older)
            with self.path.open('a+b', buffering=0) as file:
                size = file.seek(0, os.SEEK_END)
                file.seek(max(0, size - 1))
                torn = file.read(1) not in (b'', b'\n')  # by a power cut
                data = b'\n' * torn + line.encode() + b'\n'
                try:
                    while data:
                        data = data[file.write(data) :]
                    os.fsync(file.fileno())
                except OSError:
                    file.truncate(size)
                    raise
        except OSError as error:
            raise WriteError(f'{self.path}: cannot be written: {error.strerror}') from error
