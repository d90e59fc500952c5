"""The last half minute of a source, as small JPEG pictures, from which clips are cut."""

import io
from collections import deque
from collections.abc import Sequence
from contextlib import closing

import cv2
import numpy as np
from PIL import Image

SIDE = 640  # the longest, in pixels
SECONDS = 30

Clip = Sequence[tuple[float, bytes]]


class Reel:
    """One thread may add to it while another cuts."""

    def __init__(self) -> None:
        self._pictures: deque[tuple[float, bytes]] = deque()

    def add(self, seconds: float, image: np.ndarray) -> None:
        """Append BGR pixels, and forget what is too old."""
        size = fitted_size(image.shape[1], image.shape[0])
        _, jpeg = cv2.imencode('.jpg', cv2.resize(image, size), (cv2.IMWRITE_JPEG_QUALITY, 85))
        while self._pictures and self._pictures[-1][0] - self._pictures[0][0] > SECONDS:
            self._pictures.popleft()
        self._pictures.append((seconds, jpeg.tobytes()))

    def cut(self, start: float, end: float) -> Clip:
        """Return the pictures from one time to another, or else the latest."""
        pictures = list(self._pictures.copy())
        return [picture for picture in pictures if start <= picture[0] <= end] or pictures[-1:]


def fitted_size(width: int, height: int) -> tuple[int, int]:
    """Return the size at which a reel holds a frame."""
    scale = min(1, SIDE / max(width, height))
    return max(1, round(width * scale)), max(1, round(height * scale))


def encode_clip(clip: Clip) -> bytes:
    """Return an MP4 file that plays at the pictures' mean rate."""
    from .encoding import Encoder

    file, length = io.BytesIO(), clip[-1][0] - clip[0][0]
    with closing(Encoder(file, (len(clip) - 1) / length if length else 1)) as encoder:
        for _, jpeg in clip:
            encoder.add(Image.open(io.BytesIO(jpeg)))
    return file.getvalue()
