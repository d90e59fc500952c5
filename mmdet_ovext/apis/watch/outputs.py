"""The output folder of ``ovext watch``: the file of events, and each visit's pictures and clip."""

import json
import logging
import math
import os
from collections.abc import Iterable
from pathlib import Path

from filelock import FileLock, Timeout

from ...storage import OUTPUT_MARKER, WriteError, check_outputs
from ...storage.capped import CappedFolder, LineLog

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
EVENTS_FILE, OLDER_EVENTS_FILE, VISITS_FOLDER = 'events.jsonl', 'events.1.jsonl', 'visits'
MAX_DISK = 2000  # megabytes
EVENTS_SHARE = 0.05  # of that, for each of the two files of events
_EVENTS_SIGNATURE = rb'\A\{"event": "\w+", "source": '
_NAMES = r'.+_\d+(\.jpg|_clean\.jpg|\.mp4)'


class Outputs:
    """Checks the folder when it is made, and holds it against other runs in a ``with`` block.

    Args:
        folder: The output folder.
        max_disk: Megabytes for all that is in it.
        inputs: Files that the run reads.
    """

    def __init__(
        self, folder: Path, max_disk: float, inputs: Iterable[str | os.PathLike | None]
    ) -> None:
        if not 1 <= max_disk < math.inf:
            raise ValueError(f'max_disk (--max-disk) must be 1 megabyte or more, got {max_disk!r}')
        self.folder, self._limit, self._failing = folder, float(max_disk) * 1e6, False
        files = folder / EVENTS_FILE, folder / OLDER_EVENTS_FILE
        check_outputs(
            dict.fromkeys(files, _EVENTS_SIGNATURE), inputs, pictures=folder / VISITS_FOLDER
        )
        self._events = LineLog(*files, max(EVENTS_SHARE * self._limit, 2e5))
        self._lock = FileLock(folder / '.watch.lock', timeout=0, thread_local=False)

    def __enter__(self) -> 'Outputs':
        try:
            self._lock.acquire()
            self._visits = CappedFolder(self.folder / VISITS_FOLDER / OUTPUT_MARKER, _NAMES)
        except Timeout:
            raise ValueError(
                f'{self.folder} is in use by another `ovext watch`: choose another output, or give '
                'all sources to one command'
            ) from None
        except OSError as error:
            self._lock.release()
            raise WriteError(f'{self.folder}: cannot be written: {error.strerror}') from error
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def record(self, event: dict) -> dict:
        """Append an event to the file, and return it as it is there."""
        event = dict(event, version=FORMAT_VERSION)
        try:
            self._events.append(json.dumps(event))
        except WriteError as error:
            raise WriteError(
                f'{error}. Stopped, with every event so far in that file. Make room, or lower '
                f'--max-disk. Not recorded: {event["event"]} on {event["source"]} at '
                f'{event["seconds"]} s'
            ) from error
        return event

    def save(self, name: str, content: bytes) -> str | None:
        """Write a picture or clip and return its path. An alarm goes out without it, if need be."""
        try:
            path = self._visits.add(name, content, self._limit - 2 * self._events.limit)
        except OSError as error:
            if not self._failing:
                logger.warning('%s. Events go on without their pictures and clips.', error)
            self._failing = True
            return None
        self._failing = False
        return os.fspath(path)
