"""Decide which frames the model sees, and measure how much of each box is new to the scene.

The gate depends on pixels and time alone, never on scores. So one pass over footage gives the
looks for every threshold, and a calibration replays exactly what watching would have done.
"""

import math
from collections.abc import Iterable, Sequence

import cv2
import numpy as np

from .looks import Look, Rectangle, Sighting, area, scaled
from .zones import Zones, in_zones, zone_mask

PERIOD = 0.32  # the least seconds between looks: 8 frames at 25 a second, and 10 at 30
READ_GAP = PERIOD / 2  # between the frames that are read from a video; clips show them all
FOLLOW_UPS = (2.1, 5.1)  # seconds after the last motion: these looks end the visits
IDLE_PERIOD = 15  # seconds between looks at an unchanging scene

CELLS = 100  # across a square picture of the same area
MAX_CELLS = 600
CONTRAST = 15  # grey levels in any channel, from which a cell has changed
MIN_BLOB = 6  # cells
BACKGROUND_RATE = 0.2  # grey levels a second: faster than daylight changes, slower than intruders
NEW_SCENE = 0.6  # of the picture: a lasting change this large is a light or a turned camera
# A small blob whose cells change in this share of frames, over this many seconds, is a clock or
# a leaf.
RESTLESS, RESTLESS_SECONDS, SMALL_BLOB = 0.06, 60, 0.005
RIM = 0.1  # of the width or height: motion this near an edge may be an object's first sliver
MAX_SIGHTINGS, MAX_BLOBS = 100, 64  # of one look


class MotionGate:
    """Watches the frames of one source, as small blurred copies.

    Call :meth:`wants` on each frame in order, and :meth:`look` after each that is wanted.

    Args:
        zones: From ``check_zones``. Motion and boxes elsewhere are left out.
        min_object: The size in pixels of the smallest objects, which sets how fine motion is seen.
        period: The least seconds between two looks.

    Attributes:
        moved: Where the latest frame differs from that of the previous look.
        is_entering: Whether motion has begun with the latest frame, and only along the edges.
            Never while frames are far apart, since all motion would then seem to begin.
        is_due: Whether enough time had passed for the latest frame to be examined at all.
    """

    def __init__(
        self, zones: Zones = (), min_object: int | None = None, period: float = PERIOD
    ) -> None:
        self.zones, self.min_object, self.period = zones, min_object, period
        self.moved: tuple[Rectangle, ...] = ()
        self.is_due = self.is_entering = False
        self._size = (0, 0)
        self._seconds = self._looked = self._motion = -math.inf
        # The latest frame, that of the previous look, and a running median; each (H, W, 3)
        empty: np.ndarray = np.empty(0, np.float32)
        self._cells = self._shown = self._background = empty
        self._activity = self._mask = empty  # (H, W)

    def wants(self, seconds: float, image: np.ndarray) -> bool:
        """Take the next frame, as BGR pixels, and tell whether the model should see it."""
        self.is_due = seconds - self._seconds >= self.period - 0.002  # times are rounded
        if not self.is_due:
            return False
        step, self._seconds = min(seconds - self._seconds, 2.0), seconds
        cells = self._shrink(image)
        if resized := self._size != (size := (image.shape[1], image.shape[0])):
            self._resize(size, cells)
        flicker, self._cells = _differs(cells, self._cells), cells
        self._learn(flicker, step)
        moving = self._find_motion(flicker)
        begun = moving and seconds - self._motion > 1
        self.is_entering = begun and step < 2 * PERIOD and self._is_on_rim()
        if moving:
            self._motion = seconds
            return True
        follow_up = any(self._looked < self._motion + wait <= seconds for wait in FOLLOW_UPS)
        return resized or follow_up or seconds - self._looked >= IDLE_PERIOD

    def look(self, boxes: Iterable[Sequence[float]]) -> Look:
        """Return the look at the latest frame, given its ``(x1, y1, x2, y2, score, label)``."""
        self._shown, self._looked = self._cells, self._seconds
        changed = _differs(self._cells, self._background)
        across, down = changed.shape[1] / self._size[0], changed.shape[0] / self._size[1]
        unexplained: dict[int, np.ndarray] = {}
        sightings: list[Sighting] = []
        for x1, y1, x2, y2, score, label in sorted(boxes, key=lambda box: -box[4]):
            if len(sightings) == MAX_SIGHTINGS:
                break
            if int(label) not in unexplained:
                unexplained[int(label)] = changed.copy()
            left, top, right, bottom = scaled((x1, y1, x2, y2), across, down)
            inside = unexplained[int(label)][_span(top, bottom), _span(left, right)]
            change = round(float(inside.mean()), 3) if inside.size else 0.0
            sighting = Sighting((x1, y1, x2, y2), score, int(label), change)
            if sighting.is_new:  # so a passer-by lends no motion to the hydrant behind
                inside[:] = False
            if in_zones(sighting.box, self._size, self.zones):
                sightings.append(sighting)
        return Look(self._seconds, self._size, tuple(sightings), self.moved)

    def _is_on_rim(self) -> bool:
        blobs = (scaled(blob, 1 / self._size[0], 1 / self._size[1]) for blob in self.moved)
        return all(min(x2, y2, 1 - x1, 1 - y1) < RIM for x1, y1, x2, y2 in blobs)

    def _shrink(self, image: np.ndarray) -> np.ndarray:
        height, width = image.shape[:2]
        side = math.sqrt(width * height)
        cell = max(1, side / MAX_CELLS, min(side / CELLS, (self.min_object or math.inf) / 4))
        grid = max(1, round(width / cell)), max(1, round(height / cell))
        small = cv2.resize(image, grid, interpolation=cv2.INTER_AREA)
        return cv2.GaussianBlur(small.astype(np.float32), (3, 3), 0)

    def _resize(self, size: tuple[int, int], cells: np.ndarray) -> None:
        """Begin, or carry the scene over to frames of another size."""
        height, width = cells.shape[:2]
        self._cells, self._shown, self._background = (
            cv2.resize(old, (width, height)) if old.size else cells
            for old in (self._cells, self._shown, self._background)
        )
        self._activity = np.zeros((height, width), np.float32)
        self._size, self._mask = size, zone_mask(width, height, self.zones)

    def _learn(self, flicker: np.ndarray, step: float) -> None:
        """Update activity and background. ``flicker`` is what changed since the previous frame."""
        cells = self._cells
        self._activity += step / RESTLESS_SECONDS * (flicker - self._activity)
        if flicker.mean() < SMALL_BLOB and _differs(cells, self._background).mean() > NEW_SCENE:
            self._background = cells
        reach = BACKGROUND_RATE * step
        self._background = self._background + np.clip(cells - self._background, -reach, reach)

    def _find_motion(self, flicker: np.ndarray) -> bool:
        """Set ``moved``, and tell whether any of it is worth a look."""
        changed = _differs(self._cells, self._shown) & self._mask
        count, blobs, stats, _ = cv2.connectedComponentsWithStats(changed.astype(np.uint8))
        cells = stats[1:, cv2.CC_STAT_AREA]
        activity = np.bincount(blobs.ravel(), self._activity.ravel(), count)[1:] / cells
        # A small blob that crept up is a shadow or a codec's drift, or can wait for an idle look.
        sudden = np.bincount(blobs.ravel(), flicker.ravel(), count)[1:] >= MIN_BLOB
        worth = (cells >= SMALL_BLOB * changed.size) | (sudden & (activity <= RESTLESS))
        across, down = self._size[0] / changed.shape[1], self._size[1] / changed.shape[0]
        found = (
            scaled((x, y, x + width, y + height), across, down)
            for x, y, width, height in stats[1:][cells >= MIN_BLOB, :4].tolist()
        )
        self.moved = tuple(sorted(found, key=area, reverse=True)[:MAX_BLOBS])
        return bool(((cells >= MIN_BLOB) & worth).any())


def _differs(cells: np.ndarray, before: np.ndarray) -> np.ndarray:
    """Return which cells differ, (H, W), apart from a change of the camera's exposure."""
    ratios = (cells[::3, ::3].sum(axis=2) + 1) / (before[::3, ::3].sum(axis=2) + 1)
    gain = min(max(float(np.median(ratios)), 0.5), 2)
    blue, green, red = cv2.split(cv2.absdiff(cells, np.minimum(before * gain, 255)))
    return np.maximum(np.maximum(blue, green), red) > CONTRAST


def _span(low: float, high: float) -> slice:
    return slice(max(0, math.floor(low)), max(0, math.ceil(high)))
