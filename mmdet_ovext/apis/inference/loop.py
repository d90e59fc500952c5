"""The one loop that runs a model over images, with its journal and its progress bar."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from ...storage import Journal

logger = logging.getLogger(__name__)


class Unreadable(ValueError):
    """Raised by the work on one image, to leave that image out and go on."""


class Task(NamedTuple):
    """One image: the key of its answer in the journal, and what the work on it needs."""

    key: str
    image: Any


class ImageLoop:
    """Answers from the journal where it can, and from the model otherwise.

    Use it in a ``with`` block, in which ``run`` may be called once or file by file.

    Args:
        journal: Gets each answer, as bytes, before the next image is begun. Without one, nothing
            is stored and an answer may be any value.
        count: Gives the number of images. It is called only if stderr is a terminal.
        title: Of the progress bar.
        delay: Seconds before the bar appears.

    Attributes:
        unreadable: Why each image that was left out is so, by key.
    """

    def __init__(
        self,
        journal: Journal | None = None,
        count: Callable[[], int] | None = None,
        title: str | None = None,
        delay: float = 0,
    ) -> None:
        self.journal = journal
        self.unreadable: dict[str, str] = {}
        self._bar = tqdm(desc=title, unit='image', leave=False, disable=None, delay=delay)
        if count and not self._bar.disable:
            self._bar.total = count()

    def __enter__(self) -> 'ImageLoop':
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()

    def run(self, tasks: Iterable[Task], ask: Callable[[Any], Any]) -> Iterator[tuple[Task, Any]]:
        """Yield each task with its answer, in order: the stored one, or ``ask(task.image)``."""
        for task in tasks:
            if self.journal is not None and (stored := self.journal.get(task.key)) is not None:
                self.skip(1)
                yield task, stored
                continue
            try:
                answer = ask(task.image)
            except Unreadable as error:
                self.unreadable[task.key] = str(error)
                logger.warning('skipped %s', error)
                self.skip(1)
                continue
            if self.journal is not None:
                self.journal.put(task.key, answer)
            self._bar.update()
            yield task, answer

    def skip(self, count: int) -> None:
        """Take images that need no work off the bar, so that they do not shorten the time left."""
        if self._bar.total:
            self._bar.total = max(self._bar.n + 1, self._bar.total - count)


def open_journal(path: Path, settings: Mapping[str, Any]) -> Journal:
    """Open the journal of a run whose settings include an inferencer's ``fingerprint``."""
    return Journal(path, settings, optional=['files', 'one_box'])  # 0.3.0 stored neither
