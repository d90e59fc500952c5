"""Read and write video files through OpenCV, one frame at a time."""

import itertools
import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps

from .images import check_size

SUFFIXES = (
    *('.mp4', '.m4v', '.mov', '.avi', '.mkv', '.webm', '.mpg', '.mpeg'),
    *('.wmv', '.flv', '.3gp', '.ts', '.mts', '.m2ts', '.h264'),
)
DEFAULT_FPS = 25  # FFmpeg's own guess, for a stream that states no rate
MAX_DAMAGED_RUN = 1000  # frames in a row that fail before the video counts as ended
MAX_WRITTEN_SIDE = 8190  # of the MPEG-4 encoder, the one that every build of OpenCV has
WRITTEN_FPS = (0.1, 120)  # likewise


@dataclass(frozen=True)
class Frame:
    """A frame of a video, or a photo, which has only ``image``.

    Attributes:
        image: Upright BGR pixels, uint8 of shape (H, W, 3).
        index: Its number in the video, from 0.
        seconds: Its time in the video.
        fps: The video's frame rate.
    """

    image: np.ndarray
    index: int | None = None
    seconds: float = 0
    fps: float = 0

    @property
    def place(self) -> dict:
        """The ``frame`` and ``seconds`` that results give for it; nothing for a photo."""
        return {} if self.index is None else dict(frame=self.index, seconds=self.seconds)


def is_video(path: object) -> bool:
    """Tell whether this is a path with the extension of a video, in any case."""
    return isinstance(path, str | os.PathLike) and Path(path).suffix.lower() in SUFFIXES


def read_video(path: str | os.PathLike, stride: int = 1, gap: float = 0) -> Iterator[Frame]:
    """Yield a video's frames, turned as its metadata says.

    Args:
        path: The file.
        stride: Take every ``stride``-th frame, starting with the first.
        gap: Leave at least this many seconds between two that are taken.

    Raises:
        ValueError: If no frame can be read or, after those that can, if some could not or the
            video ends earlier than its header says.
    """
    capture, fps, stated = _open(path)
    count, index, seconds, taken = 0, -1, -math.inf, -math.inf
    for index in _decode(capture):
        stamp = max(0.0, capture.get(cv2.CAP_PROP_POS_MSEC) / 1000)
        seconds = stamp if stamp > seconds else seconds + 1 / fps  # a raw stream has no stamps
        if index % stride == 0 and seconds - taken >= gap - 1e-6:
            converted, image = capture.retrieve()
            if not converted:
                continue
            yield Frame(image, index, round(seconds, 3), fps)
            taken = seconds
        count += 1
    if not count:
        raise ValueError(f'{path}: the video holds no frame that can be read')
    # Many headers only estimate the count, from a duration that the sound may stretch.
    missing = stated / fps - (seconds + 1 / fps)
    if index + 2 < stated and missing > min(1, 0.1 * stated / fps):
        raise ValueError(f'{path}: cut short: read up to {clock(seconds)} of {clock(stated / fps)}')
    if count <= index:
        raise ValueError(f'{path}: damaged: {index + 1 - count:,} frames could not be read')


def _decode(capture: cv2.VideoCapture) -> Iterator[int]:
    """Step to each frame that decodes, and yield its number. OpenCV reports damage as the end."""
    last = -1
    for index in itertools.count():
        if capture.grab():
            yield (last := index)
        elif index - last > MAX_DAMAGED_RUN:
            return


def count_frames(path: str | os.PathLike, stride: int = 1, gap: float = 0) -> int:
    """Estimate from the header how many frames :func:`read_video` yields; at least 1."""
    try:
        _, fps, stated = _open(path)
    except ValueError:
        return 1
    return max(1, math.ceil(stated / max(stride, math.ceil(gap * fps))))


def _open(path: str | os.PathLike) -> tuple[cv2.VideoCapture, float, float]:
    """Return the capture, its frame rate and the number of frames that its header states."""
    capture = cv2.VideoCapture(_file_name(path), cv2.CAP_FFMPEG)
    if not capture.isOpened():
        raise ValueError(f'{path}: not a video that can be read, or one that was never finished')
    capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)  # off by default in OpenCV 4.11
    size = (
        int(capture.get(side)) for side in (cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT)
    )
    try:
        check_size(*size)
    except ValueError as error:
        raise ValueError(f'{path}: {error}') from None
    fps = capture.get(cv2.CAP_PROP_FPS)
    return capture, fps if fps > 0 else DEFAULT_FPS, capture.get(cv2.CAP_PROP_FRAME_COUNT)


def _file_name(path: str | os.PathLike) -> str:
    name = os.path.abspath(path)  # FFmpeg would take the start of `gate:1.mp4` for a protocol
    try:
        name.encode()
    except UnicodeEncodeError:  # OpenCV would crash
        raise ValueError(f'{path}: the path of a video must be valid UTF-8: rename it') from None
    return name


@contextmanager
def write_video(path: Path, fps: float) -> Iterator[Callable[[Image.Image], None]]:
    """Give a function that adds a picture to an MP4 file. The first picture sets the size.

    Raises:
        OSError: If the file does not hold every picture in the end.
    """
    writer, counter, size = cv2.VideoWriter(), itertools.count(), (0, 0)

    def add(picture: Image.Image) -> None:
        nonlocal size
        if next(counter) == 0:
            picture.thumbnail((MAX_WRITTEN_SIDE, MAX_WRITTEN_SIDE))
            size, rate = picture.size, round(float(np.clip(fps, *WRITTEN_FPS)), 2)
            codec = cv2.VideoWriter.fourcc(*'mp4v')
            if not writer.open(_file_name(path), cv2.CAP_FFMPEG, codec, rate, size):
                raise OSError('OpenCV cannot start an MP4 file there')
        if picture.size != size:
            picture = ImageOps.pad(picture, size)
        writer.write(cv2.cvtColor(np.asarray(picture), cv2.COLOR_RGB2BGR))

    try:
        yield add
    finally:
        writer.release()
    # The writer reports no errors. The index comes last in the file, so it shows any.
    written = cv2.VideoCapture(_file_name(path), cv2.CAP_FFMPEG).get(cv2.CAP_PROP_FRAME_COUNT)
    if written != next(counter):
        raise OSError('frames are missing from it: is the disk full?')


def clock(seconds: float) -> str:
    """Write a time as in ``1:02:03.4``."""
    minutes, tenths = divmod(round(seconds * 10), 600)
    return f'{minutes // 60}:{minutes % 60:02d}:{tenths / 10:04.1f}'
