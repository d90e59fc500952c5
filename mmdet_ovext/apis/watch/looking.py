"""Run a model on the frames, and the parts of frames, that the motion gate picks."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from ...events import Look, MotionGate, Zones, tracking_floor
from ...events.looks import area, intersection
from ...events.zones import zone_mask
from ...media.video import Frame
from ..inference.boxes import to_boxes
from ..inference.inferencer import OVInferencer
from ..inference.request import Request
from ..inference.tiles import Window

MAX_TILES = 3  # in one look, so that a change of light does not hold up the whole picture


def find_looks(
    frames: Iterable[Frame], inferencer: OVInferencer, request: Request, zones: Zones = ()
) -> Iterator[Look]:
    """Yield the looks at one source's frames, which are best read ``READ_GAP`` apart.

    They can be replayed at the accepted request's threshold, and at any higher one.
    """
    return filter(None, map(Lookout(inferencer, request, zones).see, frames))


def tracking_request(request: Request) -> Request:
    """Return an accepted request that also keeps the weaker boxes, which continue a visit."""
    assert request.score_thr is not None
    # A threshold for a share of images can be so low that one object would start many visits.
    daily = request.calibration and request.calibration.alarms_per_day
    rest = None if daily or request.rest_thr is None else tracking_floor(request.rest_thr)
    return replace(request, score_thr=tracking_floor(request.score_thr), rest_thr=rest)


class Lookout:
    """The motion gate of one source, with the model behind it."""

    def __init__(self, inferencer: OVInferencer, request: Request, zones: Zones = ()) -> None:
        self._inferencer, self._gate = inferencer, MotionGate(zones, request.min_object)
        self._request = tracking_request(request)
        self._whole: Window | None = None
        self._tiles: list[Window] = []  # the one that has waited longest first
        self._pending: set[Window] = set()
        self._again: set[Window] = set()

    def see(self, frame: Frame, live: bool = False) -> Look | None:
        """Take the next frame, and return the look at it if the model has to see it.

        A live source skips an object's first sliver: the model would miss it, and still be busy
        when the object is in view.
        """
        gate = self._gate
        if not (gate.wants(frame.seconds, frame.image) or (gate.is_due and self._pending)):
            return None
        if live and gate.is_entering:
            return None
        height, width = frame.image.shape[:2]
        sample = self._inferencer.predict(frame, self._request, self._windows(width, height))
        return gate.look(to_boxes(sample.pred_instances))

    def _windows(self, width: int, height: int) -> list[Window]:
        """Return the whole picture and the tiles with motion, or else the next tile in turn."""
        whole = 0, 0, width, height
        if whole != self._whole:
            mask = zone_mask(width, height, self._gate.zones)
            tiles = self._inferencer.windows(width, height, self._request)[1:]
            self._tiles = [x for x in tiles if mask[x[1] : x[3], x[0] : x[2]].any()]
            self._whole, self._pending, self._again = whole, set(self._tiles), set()
        moving = self._tiles_with_motion()
        # Motion that has just stopped gets a second look, as it does without tiles.
        self._pending |= moving or self._again
        self._again = moving
        chosen = [x for x in self._tiles if x in self._pending][:MAX_TILES] or self._tiles[:1]
        self._pending.difference_update(chosen)
        self._tiles = [x for x in self._tiles if x not in chosen] + chosen
        return [whole, *chosen]

    def _tiles_with_motion(self) -> set[Window]:
        """Return for each moving blob the smallest tile that holds it, or else all it meets."""
        moving: set[Window] = set()
        for blob in self._gate.moved:
            shares = {tile: intersection(tile, blob) / area(blob) for tile in self._tiles}
            if holding := [tile for tile, share in shares.items() if share > 0.99]:
                moving.add(min(holding, key=lambda x: (area(x), x not in moving, x)))
            else:
                moving.update(tile for tile, share in shares.items() if share)
        return moving
