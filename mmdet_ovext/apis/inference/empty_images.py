"""Pictures that hold none of the classes, as ``calibrate`` and ``teach`` take them."""

import logging
import math
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch

from ...media.footage import Footage
from ...media.video import is_video
from ...storage import digest, hash_file
from .loop import Task

logger = logging.getLogger(__name__)

FRAME_GAP = 5.0  # seconds


def check_gap(frame_gap: float) -> None:
    """Refuse a time between frames that is no positive number."""
    if not 0 < frame_gap < math.inf:
        raise ValueError(f'the frame gap must be a number of seconds above 0, got {frame_gap}')


def hash_pixels(image: np.ndarray) -> str:
    """Hash a picture, whatever its file is called and whatever else that holds."""
    return digest([torch.from_numpy(image)])


class EmptyImages:
    """One pass over the photos and the sampled frames of some files, each picture once.

    Args:
        files: Photos and videos.
        gap: Seconds between the frames that are taken.
        learned: Hashes of the pictures and video files that the model was taught with.

    Attributes:
        counts: Of the ``photos`` and ``frames`` given out, and of the ``duplicates`` and any
            ``taught`` pictures left out.
        unreadable: The ``file_name`` and ``error`` of each file that could not be read whole.
    """

    def __init__(self, files: Sequence[Path], gap: float, learned: Collection[str] = ()) -> None:
        self.files, self.gap, self.learned = files, gap, learned
        self.counts = dict(photos=0, frames=0, duplicates=0)
        self.unreadable: list[dict] = []

    def __iter__(self) -> Iterator[Task]:
        """Yield each new picture's file and frame, under a hash of its pixels."""
        seen = set()
        for path in self.files:
            whole = self.learned and is_video(path) and path.is_file() and hash_file(path)
            for frame in (footage := Footage(path, gap=self.gap)):
                if (key := hash_pixels(frame.image)) in self.learned or whole in self.learned:
                    self.counts['taught'] = self.counts.get('taught', 0) + 1
                    continue
                if key in seen:
                    self.counts['duplicates'] += 1
                    continue
                seen.add(key)
                self.counts['frames' if frame.place else 'photos'] += 1
                yield Task(key, (path, frame))
            if footage.error:
                self.unreadable.append(dict(file_name=str(path), error=footage.error))

    def report_unreadable(self) -> None:
        for problem in self.unreadable:
            logger.warning('not counted: %s', problem['error'])
