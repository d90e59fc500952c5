"""What the tracker is told of one frame. These are plain tuples, so JSON can store them."""

from typing import NamedTuple

Rectangle = tuple[float, float, float, float]  # xyxy pixels

NEW_SHARE = 0.2  # of a box; a person fills about twice that


class Sighting(NamedTuple):
    """A box, with ``change``: the share of it that differs from the scene's background."""

    box: Rectangle
    score: float
    label: int
    change: float = 1.0

    @property
    def is_new(self) -> bool:
        """Whether it shows something that has arrived, rather than a part of the scene."""
        return self.change >= NEW_SHARE


class Look(NamedTuple):
    """One frame that the model saw.

    Attributes:
        seconds: From the start of the source.
        size: The frame's width and height.
        sightings: The boxes in the zones, best first.
        moved: Where the picture has changed since the previous look.
    """

    seconds: float
    size: tuple[int, int]
    sightings: tuple[Sighting, ...]
    moved: tuple[Rectangle, ...]


def area(box: Rectangle) -> float:
    """Return a box's area, and at least one pixel."""
    return max(1.0, (box[2] - box[0]) * (box[3] - box[1]))


def intersection(a: Rectangle, b: Rectangle) -> float:
    """Return the area that two boxes share."""
    width = min(a[2], b[2]) - max(a[0], b[0])
    return 0.0 if width <= 0 else width * max(0.0, min(a[3], b[3]) - max(a[1], b[1]))


def iou(a: Rectangle, b: Rectangle) -> float:
    """Return the intersection over union of two boxes."""
    shared = intersection(a, b)
    return shared and shared / (area(a) + area(b) - shared)


def scaled(box: Rectangle, x: float, y: float) -> Rectangle:
    """Return a box in a picture that is ``x`` times as wide and ``y`` times as high."""
    return box[0] * x, box[1] * y, box[2] * x, box[3] * y
