"""Read and write video files, one frame at a time. PyAV is imported when the first is opened."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

if TYPE_CHECKING:
    from .decoding import Damage

SUFFIXES = (
    *('.mp4', '.m4v', '.mov', '.qt', '.3gp', '.3g2', '.f4v', '.mkv', '.webm', '.avi', '.divx'),
    *('.wmv', '.asf', '.flv', '.mpg', '.mpeg', '.vob', '.ts', '.mts', '.m2ts', '.m2t', '.tod'),
    *('.mxf', '.ogv', '.dv', '.rm', '.rmvb', '.wtv', '.nut', '.ivf', '.y4m', '.dav', '.ifv'),
    *('.h264', '.264', '.avc', '.h265', '.265', '.hevc', '.m2v', '.mjpg', '.mjpeg'),
    *('.braw', '.r3d', '.csq'),  # FFmpeg cannot read these: they are reported, not passed over
)
_HOLES_NAMED = 3


@dataclass(frozen=True)
class Frame:
    """A frame of a video, or a photo, which has only ``image``.

    Attributes:
        image: Upright BGR pixels, uint8 of shape (H, W, 3).
        index: Its number in the video, from 0.
        seconds: Its time in the video.
        fps: The video's frame rate.
        stretched: Whether it is sensor data, whose range was stretched to 8 bits.
    """

    image: np.ndarray
    index: int | None = None
    seconds: float = 0
    fps: float = 0
    stretched: bool = False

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
        ValueError: If no frame can be read or, after those that can, if the video is damaged or
            ends earlier than its header says.
    """
    from .decoding import open_video

    taken = -math.inf
    try:
        with open_video(path) as video:
            for index, seconds, frame in video.frames():
                if index % stride == 0 and seconds - taken >= gap - 1e-6:
                    yield Frame(video.pixels(frame), index, round(seconds, 3), video.fps)
                    taken = seconds
    except ValueError as error:
        raise ValueError(f'{path}: {error}') from error
    if faults := _describe(video.damage):
        raise ValueError(f'{path}: {faults}')


def _describe(damage: 'Damage') -> str:
    holes = [f'no frames from {clock(a)} to {clock(b)}' for a, b in damage.holes[:_HOLES_NAMED]]
    if len(damage.holes) > _HOLES_NAMED:
        holes.append(f'{len(damage.holes) - _HOLES_NAMED:,} more gaps')
    if damage.skipped:
        more = f' and in {len(damage.skipped) - 1:,} more places' if damage.skipped[1:] else ''
        holes.append(f'data is missing at {clock(damage.skipped[0])}{more}')
    kinds = {'could not be read': damage.lost, 'are corrupt': damage.concealed}
    frames = [
        f'{len(times):,} frames {kind} (the first at {clock(times[0])})'
        for kind, times in kinds.items()
        if times
    ]
    faults = (
        ['cut short: read up to {} of {}'.format(*map(clock, damage.cut))] if damage.cut else []
    )
    if frames or holes:
        faults.append(f'damaged: {", ".join(frames + holes)}')
    return '; '.join(faults)


def count_frames(path: str | os.PathLike, stride: int = 1, gap: float = 0) -> int:
    """Estimate from the header how many frames :func:`read_video` yields; at least 1."""
    from .decoding import open_video

    try:
        with open_video(path) as video:
            stated, step = round(video.duration * video.fps), math.ceil(gap * video.fps)
    except ValueError:
        return 1
    return max(1, math.ceil(stated / max(stride, step)))


def stated_seconds(path: str | os.PathLike) -> float:
    """Return a video's length as its header states it, or 0. Raises as :func:`read_video` does."""
    from .decoding import open_video

    try:
        with open_video(path) as video:
            return video.duration
    except ValueError as error:
        raise ValueError(f'{path}: {error}') from error


@contextmanager
def write_video(path: Path, fps: float) -> Iterator[Callable[[Image.Image], None]]:
    """Give a function that adds a picture to an MP4 file. The first picture sets the size.

    Raises:
        OSError: If the file cannot be written, as on a full disk.
    """
    from .encoding import Encoder

    with closing(Encoder(path, fps)) as encoder:
        yield encoder.add


def clock(seconds: float) -> str:
    """Write a time as in ``1:02:03.4``."""
    minutes, tenths = divmod(round(seconds * 10), 600)
    return f'{minutes // 60}:{minutes % 60:02d}:{tenths / 10:04.1f}'
