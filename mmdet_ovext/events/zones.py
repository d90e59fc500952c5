"""Polygons that limit where objects count. Corners are fractions of the width and height."""

from collections.abc import Iterable
from typing import Any

import cv2
import numpy as np

from .looks import Rectangle

Zone = tuple[tuple[float, float], ...]
Zones = tuple[Zone, ...]  # none stands for the whole picture

MAX_CORNERS = 1000
MARGIN = 0.03  # of the picture, around a zone: an object on its edge lies mostly outside it


def check_zones(zones: Iterable[Any] | None) -> Zones:
    """Return zones as tuples. Each is a sequence of corners, as ``(x, y)`` or as ``'x,y'``.

    Raises:
        ValueError: If a zone is no polygon in the picture.
    """
    return tuple(_check_zone(zone) for zone in (() if zones is None else zones))


def _check_zone(zone: Any) -> Zone:
    try:
        pairs = (corner.split(',') if isinstance(corner, str) else corner for corner in zone)
        corners = tuple((float(x), float(y)) for x, y in pairs)
    except (TypeError, ValueError):
        raise ValueError(
            'a zone is a list of X,Y corners, such as 0,0.5 1,0.5 1,1 0,1 for the lower half. Give '
            'sources before --zone, and in Python a list of zones'
        ) from None
    if not 3 <= len(corners) <= MAX_CORNERS:
        raise ValueError(f'a zone needs 3 to {MAX_CORNERS:,} corners, got {len(corners)}')
    for x, y in corners:
        if not (0 <= x <= 1 and 0 <= y <= 1):
            raise ValueError(
                f"a zone's corners are fractions of the width and height, from 0 to 1, and not "
                f'pixels: got {x:g},{y:g}'
            )
    if _crosses_itself(np.array(corners)) or cv2.contourArea(np.array(corners, np.float32)) < 1e-6:
        raise ValueError('a zone has no area, or crosses itself: give its corners in order')
    return corners


def _crosses_itself(corners: np.ndarray) -> bool:
    edges = np.roll(corners, -1, axis=0) - corners  # (N, 2)
    offsets = corners[None] - corners[:, None]  # (N, N, 2)
    sides = edges[:, None, 0] * offsets[..., 1] - edges[:, None, 1] * offsets[..., 0]
    straddles = sides * np.roll(sides, -1, axis=1) < -1e-12  # edge j's ends, about edge i's line
    return bool((straddles & straddles.T).any())


def in_zones(box: Rectangle, size: tuple[int, int], zones: Zones) -> bool:
    """Tell whether the bottom centre of a box, where its object stands, lies in a zone."""
    x, y = (box[0] + box[2]) / 2 / size[0], box[3] / size[1]
    foot = min(max(x, 0.0), 1.0), min(max(y, 0.0), 1.0)
    return not zones or any(
        cv2.pointPolygonTest(np.array(zone, np.float32), foot, False) >= 0 for zone in zones
    )


def zone_mask(width: int, height: int, zones: Zones) -> np.ndarray:
    """Return where motion matters, as a bool array of shape (height, width)."""
    mask = np.full((height, width), not zones, np.uint8)
    for zone in zones:
        corners = [(np.array(zone) * (width, height)).round().astype(np.int32)]
        cv2.fillPoly(mask, corners, (1,))
        cv2.polylines(mask, corners, True, (1,), max(1, round(2 * MARGIN * max(width, height))))
    return mask.astype(bool)
