"""Everything that the commands print goes through here."""

import io
import logging
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO, cast

FAILED, INTERRUPTED = 2, 130  # exit statuses


def say(lines: Iterable[str], error: bool = False) -> None:
    """Print lines that may hold users' names, above any progress bar."""
    from tqdm import tqdm

    from mmdet_ovext.apis.detect.summary import printable

    for line in lines:
        tqdm.write(printable(line), file=sys.stderr if error else sys.stdout)


def has_reader(stream: TextIO) -> bool:
    """Tell whether all that was written to the console's stdout or stderr has got out."""
    return not (isinstance(stream, _Pipe) and stream.broken)


@contextmanager
def console() -> Iterator[None]:
    """Print the package's log, and let no fault of the output end a run."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # such as a name that it cannot encode
        sys.stdout.reconfigure(errors='backslashreplace')
    logger, handler = logging.getLogger('mmdet_ovext'), _Handler()
    level, streams = logger.level, [cast(TextIO, _Pipe(x)) for x in (sys.stdout, sys.stderr)]
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False  # importing lvis gives the root logger a handler too
    try:
        with redirect_stdout(streams[0]), redirect_stderr(streams[1]):
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = True
        streams[0].flush()


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say([record.getMessage()], error=record.levelno > logging.INFO)
        sys.stdout.flush()


class _Pipe:
    """A stream that falls silent once its reader has gone, as after ``| head``."""

    def __init__(self, stream: TextIO | None) -> None:
        self.broken = stream is None  # it was closed before the start
        self._stream = stream or open(os.devnull, 'w')  # noqa: SIM115

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._quiet():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._quiet():
            self._stream.flush()

    @contextmanager
    def _quiet(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:  # Python flushes the stream again at exit
            self.broken = True
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
            if not isinstance(error, BrokenPipeError):  # such as a full disk
                raise
