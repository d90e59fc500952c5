"""The results of a long run, stored as they come, so that a killed run can go on."""

import json
import os
import reprlib
import sqlite3
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .atomic import WriteError
from .versions import check_version

FORMAT_VERSION = 1
JOURNAL_SIGNATURE = b''  # any: a journal refuses other files itself, and says more


class Journal:
    """Bytes under text keys, in a SQLite file that one run at a time holds open.

    Use it in a ``with`` block. What ``put`` has stored survives a kill. A power cut may lose the
    last entries, but leaves the others whole. A journal that is left empty is removed.

    Args:
        path: The file. It and its folder are made if they are missing.
        settings: JSON values: all that the entries depend on, apart from their keys.
        optional: Keys of ``settings`` that are compared only if the file has them too.

    Attributes:
        settings: Those that the file holds.

    Raises:
        ValueError: If the file holds entries made with other settings, is open in another run,
            or is no journal that this version reads.
        OSError: If the file cannot be written, as on a full disk.
    """

    def __init__(
        self, path: str | os.PathLike, settings: Mapping[str, Any], optional: Collection[str] = ()
    ) -> None:
        self.path = Path(path)
        self._finished = False
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self._errors():
            self._db = sqlite3.connect(self.path, timeout=0, isolation_level=None)
            try:
                self._open(json.loads(json.dumps(settings)), optional)
            except BaseException:
                self._db.close()
                raise

    def _open(self, settings: dict, optional: Collection[str]) -> None:
        # The exclusive lock keeps other runs out, and lets WAL work on a network file system.
        for pragma in ('locking_mode = EXCLUSIVE', 'journal_mode = WAL', 'synchronous = NORMAL'):
            self._db.execute(f'PRAGMA {pragma}')
        self._db.execute('BEGIN EXCLUSIVE')
        [version] = self._db.execute('PRAGMA user_version').fetchone()
        if not self._db.execute('SELECT 1 FROM sqlite_master').fetchone():
            self._db.execute('CREATE TABLE run (settings TEXT NOT NULL)')
            self._db.execute('CREATE TABLE entries (key BLOB PRIMARY KEY, value BLOB NOT NULL)')
            self._db.execute("INSERT INTO run VALUES ('{}')")
            self._db.execute(f'PRAGMA user_version = {FORMAT_VERSION}')
        else:
            check_version(self.path, version, FORMAT_VERSION)
        stored = json.loads(self._db.execute('SELECT settings FROM run').fetchone()[0])
        compared = {k: v for k, v in settings.items() if k in stored or k not in optional}
        self.settings = compared if len(self) else settings
        if not len(self):
            self._db.execute('UPDATE run SET settings = ?', [json.dumps(settings)])
        elif stored != compared:
            raise ValueError(
                f'{self.path} holds a run with other settings: '
                f'{describe_changes(stored, compared)}. Repeat that run to continue it, '
                'choose another output, or delete this file to start again'
            )
        self._db.execute('COMMIT')

    def __enter__(self) -> 'Journal':
        return self

    def __exit__(self, *_: object) -> None:
        try:
            remove = self._finished or not len(self)
        finally:
            self._db.close()
        if remove:
            self.path.unlink(missing_ok=True)

    def finish(self) -> None:
        """Have the file removed when the block ends. Call it once the outputs are written."""
        self._finished = True

    def put(self, key: str, value: bytes) -> None:
        """Store a value, in place of any that the key has."""
        with self._errors():
            self._db.execute('INSERT OR REPLACE INTO entries VALUES (?, ?)', [_blob(key), value])

    def drop(self, key: str) -> None:
        """Forget the key's value, if it has one."""
        with self._errors():
            self._db.execute('DELETE FROM entries WHERE key = ?', [_blob(key)])

    def get(self, key: str) -> bytes | None:
        """Return the key's value, or None."""
        return self._first('SELECT value FROM entries WHERE key = ?', _blob(key))

    def __len__(self) -> int:
        return self._first('SELECT count(*) FROM entries')

    def _first(self, query: str, *values: bytes) -> Any:
        with self._errors():
            row = self._db.execute(query, values).fetchone()
        return row[0] if row else None

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            if 'locked' in str(error):
                raise ValueError(f'{self.path} is in use: another run has this output') from error
            raise WriteError(
                f'{self.path}: cannot be written: {error}. Check the free space and permissions, '
                'then repeat the command: it keeps the results so far'
            ) from error
        except sqlite3.DatabaseError as error:
            raise ValueError(
                f'{self.path}: not a journal, or damaged ({error}): delete it to start again'
            ) from error


def describe_changes(before: Mapping[str, Any], now: Mapping[str, Any]) -> str:
    """Name each setting that differs, as in ``score_thr was 0.3 and is now 0.5``."""
    changes = []
    for key in {**before, **now}:
        old, new = before.get(key), now.get(key)
        if isinstance(old, dict) and isinstance(new, dict) and old != new:
            changes.append(f'{key}: {describe_changes(old, new)}')
        elif old != new:
            changes.append(f'{key} was {reprlib.repr(old)} and is now {reprlib.repr(new)}')
    return '; '.join(changes)


def _blob(key: str) -> bytes:
    return key.encode(errors='surrogatepass')  # a file name need not be valid text
