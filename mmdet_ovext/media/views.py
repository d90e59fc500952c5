"""Tell from thumbnails whether pictures show one still scene, or come from one camera."""

from collections import deque
from dataclasses import dataclass
from datetime import datetime, timedelta

import cv2
import numpy as np

from .exif import is_burst

SIDE = 32
MAX_VIEWS = 32
SCENE_LENGTH = timedelta(minutes=30)  # as camera-trap studies separate independent events

# Correlations of two views. Unrelated photos stay under 0.2, and frames of a burst are over 0.85.
SAME_SCENE, SAME_LIGHT, SAME_CAMERA = 0.7, 0.5, 0.2
_RECENT = 8  # scenes: one may be interrupted, or interleaved with those of other cameras
_MIN_CONTRAST = 0.004  # root mean square, in log grey levels


def thumbnail(image: np.ndarray) -> np.ndarray:
    """Shrink BGR pixels to (SIDE, SIDE, 3) floats, without the bars that cameras print on them."""
    bar, step = len(image) // 12, max(1, min(image.shape[:2]) // (8 * SIDE))
    pixels = image[bar : len(image) - bar : step, ::step].astype(np.float32)
    return cv2.resize(pixels, (SIDE, SIDE), interpolation=cv2.INTER_AREA)


def view_of(small: np.ndarray) -> np.ndarray:
    """Return a thumbnail's local contrast as a unit vector, or zeros if it is featureless.

    The dot product of two views is their correlation, whatever the exposure.
    """
    grey = np.log(cv2.cvtColor(small, cv2.COLOR_BGR2GRAY) + 16)
    detail = grey - cv2.GaussianBlur(grey, (0, 0), 1.5)
    if detail.std() < _MIN_CONTRAST:
        return np.zeros(SIDE * SIDE, np.float32)
    detail = detail / (np.sqrt(cv2.GaussianBlur(detail**2, (0, 0), 3)) + 0.02)
    view = (detail - detail.mean()).ravel()
    return view / np.linalg.norm(view)


def is_familiar(image: np.ndarray, views: np.ndarray) -> bool:
    """Tell whether a picture may come from the camera of (N, SIDE * SIDE) views, if any."""
    if not len(views) or not (view := view_of(thumbnail(image))).any():
        return True
    return bool((views @ view).max() >= SAME_CAMERA)


@dataclass
class _Scene:
    number: int
    began: datetime | None
    small: np.ndarray  # of its latest picture, as the next two
    view: np.ndarray
    time: datetime | None

    def looks_like(self, small: np.ndarray, view: np.ndarray) -> bool:
        change = small - self.small  # of a featureless scene, it is noise around zero
        only_noise = np.abs(change).mean() < 2 and np.abs(change.mean((0, 1))).max() < 0.5
        return bool(only_noise or self.view @ view >= SAME_SCENE)


class Scenes:
    """Groups a series of pictures into still scenes and bursts, and keeps a few different views.

    Attributes:
        count: The number of scenes so far.
    """

    def __init__(self) -> None:
        self.count = self._pictures = self._related = 0
        self._recent: deque[_Scene] = deque(maxlen=_RECENT)
        self._views: list[np.ndarray] = []

    @property
    def is_series(self) -> bool:
        """Whether the pictures are those of a fixed camera or bursts, and not unrelated photos."""
        return self._related > self._pictures / 10

    @property
    def views(self) -> np.ndarray:
        """Up to ``MAX_VIEWS`` views, spread over the series. Unrelated photos have none."""
        count = min(MAX_VIEWS, len(self._views)) if self.is_series else 0
        picks = np.linspace(0, len(self._views) - 1, count).round().astype(int)
        return np.array([self._views[pick] for pick in picks]).reshape(-1, SIDE * SIDE)

    def add(self, image: np.ndarray, time: datetime | None = None, photo: bool = False) -> int:
        """Return the number of a picture's scene, from 0.

        Args:
            image: BGR pixels.
            time: When it was taken, if that is known. A scene then ends after ``SCENE_LENGTH``.
            photo: Whether it is a photo, which joins a burst by its time alone.
        """
        view = view_of(small := thumbnail(image))
        last = self._recent[-1] if self._recent else None
        alike = [scene for scene in reversed(self._recent) if scene.looks_like(small, view)]
        if photo and time and last and last.time and is_burst(last.time, time):
            alike.insert(0, last)
        self._pictures += 1
        self._related += bool(alike) or any(x.view @ view >= SAME_LIGHT for x in self._recent)
        self._keep(view)

        going = (x for x in alike if not (time and x.began) or abs(time - x.began) < SCENE_LENGTH)
        if scene := next(going, None):
            scene.small, scene.view, scene.time = small, view, time
            return scene.number
        self._recent.append(_Scene(self.count, time, small, view, time))
        self.count += 1
        return self.count - 1

    def _keep(self, view: np.ndarray) -> None:
        if view.any() and all(other @ view < SAME_LIGHT for other in reversed(self._views)):
            self._views.append(view)
        if len(self._views) > 4 * MAX_VIEWS:
            del self._views[1::2]
