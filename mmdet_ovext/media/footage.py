"""Find photos and videos, and go through either as a row of frames."""

import os
import stat
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path

from ..storage import OUTPUT_MARKER
from . import images, video
from .addresses import SCHEMES
from .depth import STRETCHES
from .images import ImageSource, read_image
from .video import Frame, count_frames, is_video, read_video

SUFFIXES = (*images.SUFFIXES, *video.SUFFIXES)


@dataclass(frozen=True)
class Listing:
    """What some inputs hold.

    Attributes:
        files: The photos and videos, each once however often it is reached.
        passed_over: The number of other files that are not hidden, by lower-case extension,
            such as ``'.txt'``; ``''`` for none.
    """

    files: list[Path]
    passed_over: Counter[str]


def list_files(inputs: str | os.PathLike | Iterable[str | os.PathLike]) -> Listing:
    """Search one input or many as :func:`find_files` does, and count what it leaves."""
    taken: dict[str, Path] = {}
    left: dict[str, Path] = {}
    for path in [inputs] if isinstance(inputs, str | os.PathLike) else inputs:
        files, others = _search(path)
        taken.update((os.path.realpath(file), file) for file in files)
        left.update((os.path.realpath(file), file) for file in others)
    suffixes = (file.suffix.lower() for real, file in left.items() if real not in taken)
    return Listing(list(taken.values()), Counter(suffixes))


def find_files(path: str | os.PathLike) -> list[Path]:
    """Return the file itself, or the photos and videos in a folder at any depth, sorted by path.

    Hidden entries, and subfolders that hold ``OUTPUT_MARKER``, are passed over. A subfolder that
    cannot be listed or entered is returned itself, to be reported as an unreadable file is.

    Raises:
        FileNotFoundError: If the path does not exist, or is a folder without such files.
    """
    return _search(path)[0]


def _search(path: str | os.PathLike) -> tuple[list[Path], list[Path]]:
    """Return the files to read, and the others."""
    if not os.path.exists(path):
        scheme, is_url, _ = os.fspath(path).partition(':/')
        if is_url and scheme.lower() in SCHEMES:  # the rest may hold a password
            raise FileNotFoundError(f'{scheme}://...: give files. Only `ovext watch` reads a URL')
        raise FileNotFoundError(f'{path}: no such file or folder')
    if not os.path.isdir(path):
        return [Path(path)], []
    files: list[Path] = []
    others: list[Path] = []
    for entry in _walk(Path(path), visited=set()):
        (files if _is_taken(entry) else others).append(entry)
    if not files:
        kinds = sorted({file.suffix.lower() or 'no extension' for file in others})
        rest = f', only other files ({", ".join(kinds[:10])})' if kinds else ''
        raise FileNotFoundError(f'{path}: the folder holds no photos or videos{rest}')
    return files, others


def _is_taken(entry: Path) -> bool:
    """Tell whether an entry of ``_walk`` is to be read, if only to report why it cannot be."""
    known = entry.suffix.lower() in SUFFIXES
    try:
        mode = entry.stat().st_mode
    except OSError as error:  # a link to nowhere, or into a locked folder
        return known or isinstance(error, PermissionError)
    return stat.S_ISDIR(mode) or (known and stat.S_ISREG(mode))  # reading a pipe would block


def _walk(folder: Path, visited: set[Path]) -> Iterator[Path]:
    visited.add(folder.resolve())  # links are followed, but never in a circle
    try:
        entries = sorted(folder.iterdir())
        os.stat(os.path.join(folder, os.curdir))  # it may be listable, yet closed to entry
    except OSError:
        yield folder
        return
    for entry in entries:
        if entry.name.startswith('.'):
            continue
        if os.path.isdir(entry):
            if entry.resolve() not in visited and not os.path.exists(entry / OUTPUT_MARKER):
                yield from _walk(entry, visited)
        else:
            yield entry


def list_sources(sources: ImageSource | Iterable[ImageSource]) -> Iterator[ImageSource]:
    """Yield single images and videos from one source or many, with folders opened."""
    if isinstance(sources, ImageSource) or not isinstance(sources, Iterable):
        sources = [sources]
    for source in sources:
        if isinstance(source, str | os.PathLike):
            yield from find_files(source)
        else:
            yield source


def read_frames(source: ImageSource, stride: int = 1, gap: float = 0) -> Iterator[Frame]:
    """Yield an image as one frame, or a video's frames as ``read_video`` does."""
    if isinstance(source, str | os.PathLike) and os.path.isdir(source):
        raise ValueError(f'{source}: the folder cannot be listed or entered')
    before = STRETCHES.get()
    if isinstance(source, str | os.PathLike) and is_video(source):
        frames: Iterable[Frame] = read_video(source, stride, gap)
    else:
        frames = [Frame(read_image(source))]
    for frame in frames:
        yield replace(frame, stretched=True) if STRETCHES.get() > before else frame
        before = STRETCHES.get()


class Footage:
    """The frames of one file, as far as they can be read.

    Attributes:
        error: Once they have been gone through: why the file, or a part, was unreadable, or None.
    """

    def __init__(self, path: Path, stride: int = 1, gap: float = 0) -> None:
        self.error: str | None = None
        self._frames = read_frames(path, stride, gap)

    def __iter__(self) -> 'Footage':
        return self

    def __next__(self) -> Frame:
        try:
            return next(self._frames)
        except ValueError as error:
            self.error = str(error)
            raise StopIteration from None


def check_stride(stride: int) -> None:
    """Refuse a frame stride that is no positive whole number."""
    if not isinstance(stride, Integral) or stride < 1:
        raise ValueError(f'the frame stride must be a whole number, 1 or more, got {stride!r}')


def count_images(sources: Iterable[ImageSource], stride: int = 1, gap: float = 0) -> int:
    """Estimate from their headers how many frames the sources give, for a progress bar."""
    return sum(
        count_frames(path, stride, gap) if isinstance(path, Path) and is_video(path) else 1
        for path in sources
    )
