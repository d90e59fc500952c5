"""Follow one object from look to look.

Trackers such as ByteTrack count frames and match by overlap, so they need a steady, high frame
rate. Here looks are from a third of a second to many seconds apart, and a walker's boxes need not
overlap. So motion is modelled in seconds, and distance in units of the object's size.
"""

import math

from .looks import Look, Rectangle, Sighting, area, intersection, iou, scaled

SAME_PLACE = 0.6  # IoU
STANDING = 3  # seconds in one place, after which an object stands
# The share of a box that must change before its object can have left: summed over looks, and
# for a standing object, which may fidget, in one look.
DISTURBED, DISTURBED_STANDING = 0.2, 0.35
# Object sizes a second: the speed of a car in town, and how far a known velocity may be off
TOP_SPEED, SPEED_ERROR = 6, 2.5
MAX_GROWTH = 2.5  # of an object's size, between two sightings
EDGE = 0.02  # of the picture


class Track:
    """Where an object was last seen, and whether it can have left since.

    Attributes:
        box: The last sighting's.
        seen: Its time.
        missed: The times of the first two looks that did not find it after its place changed.
    """

    def __init__(self, sighting: Sighting, seconds: float) -> None:
        self.box, self.label, self.seen = sighting.box, sighting.label, seconds
        self.missed: list[float] = []
        self._place, self._arrived = self.box, seconds if sighting.is_new else -math.inf
        self._velocity: tuple[float, float] | None = None  # pixels a second
        self._disturbance, self._in_place = 0.0, seconds

    @property
    def stands(self) -> bool:
        """Whether it had stayed in one place for a while when it was last seen."""
        return self.seen - self._arrived >= STANDING

    def advance(self, look: Look) -> None:
        """Take note of a look's motion. While its pixels stay the same, an object is there."""
        share = sum(intersection(self.box, blob) for blob in look.moved) / area(self.box)
        if not self.stands or share >= DISTURBED_STANDING:
            self._disturbance += share
        if self._disturbance < DISTURBED:
            self._in_place = look.seconds

    def miss(self, seconds: float) -> None:
        """Record that the model did not find it."""
        if self._disturbance >= DISTURBED and len(self.missed) < 2:
            self.missed.append(seconds)

    def cost(self, sighting: Sighting, seconds: float) -> float:
        """Return how badly a box fits as the next sighting: 0 at best, and infinite if not."""
        overlap = iou(self.box, sighting.box)
        if not sighting.is_new and overlap < 0.3:  # no object moves into the background
            return math.inf
        sizes = math.sqrt(area(self.box)), math.sqrt(area(sighting.box))
        growth, elapsed = max(sizes) / min(sizes), self._elapsed(seconds)
        step = _step(self.box, sighting.box)
        expected = [elapsed * speed for speed in self._velocity or (0, 0)]
        distance = math.dist(step, expected) / math.sqrt(sizes[0] * sizes[1])
        reach = 0.5 + min(elapsed, 1) * (SPEED_ERROR if self._velocity else TOP_SPEED)
        cost = distance + math.log(growth)
        if sighting.label != self.label:  # a model may waver between car and truck
            return cost + 1 if cost < 0.8 else math.inf
        return cost if overlap >= 0.3 or (distance < reach and growth < MAX_GROWTH) else math.inf

    def hit(self, sighting: Sighting, seconds: float) -> None:
        """Move it to its next sighting."""
        x, y = _step(self.box, sighting.box)
        elapsed = self._elapsed(seconds)
        self._velocity = (x / elapsed, y / elapsed) if elapsed else (0.0, 0.0)
        if iou(self._place, sighting.box) < SAME_PLACE:
            self._place, self._arrived = sighting.box, seconds
        self.box, self.label, self.seen, self.missed = sighting.box, sighting.label, seconds, []
        self._disturbance, self._in_place = 0.0, seconds

    def at_edge(self, size: tuple[int, int]) -> bool:
        """Tell whether it touches the edge of the picture."""
        x1, y1, x2, y2 = scaled(self.box, 1 / size[0], 1 / size[1])
        return min(x1, y1, 1 - x2, 1 - y2) < EDGE

    def rescale(self, x: float, y: float) -> None:
        """Carry it over to frames of another size."""
        self.box, self._place = scaled(self.box, x, y), scaled(self._place, x, y)
        self._velocity = self._velocity and (self._velocity[0] * x, self._velocity[1] * y)

    def _elapsed(self, seconds: float) -> float:
        """Return how long it can have been moving. Beyond 2 s, a velocity predicts nothing."""
        return min(seconds - self._in_place, 2.0)


def _step(a: Rectangle, b: Rectangle) -> tuple[float, float]:
    return (b[0] + b[2] - a[0] - a[2]) / 2, (b[1] + b[3] - a[1] - a[3]) / 2
