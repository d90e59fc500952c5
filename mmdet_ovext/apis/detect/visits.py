"""Count the visits in a video as ``ovext watch`` does, from boxes that are already there."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ...events import READ_GAP, Change, MotionGate, VisitTracker
from ...formats.detection_files import Box
from ...media.video import Frame
from ..inference.request import Request


class Span(NamedTuple):
    """A visit, or a stretch in which a class is seen: its times in seconds, and its best score."""

    label: int
    start: float
    end: float
    best: float


class VisitCounter:
    """The motion gate and the tracker of one video."""

    def __init__(self, request: Request) -> None:
        assert request.score_thr is not None
        zones = request.calibration.zones if request.calibration else ()
        self._gate = MotionGate(zones, request.min_object)
        self._tracker = VisitTracker(request.score_thr)
        self._read, self._spans = -math.inf, dict[int, Span]()

    def add(self, frame: Frame, boxes: Sequence[Box]) -> None:
        """Take the next frame, with its boxes under ``tracking_request``."""
        if frame.seconds - self._read >= READ_GAP - 1e-6:  # the frames that watching reads
            self._read = frame.seconds
            if self._gate.wants(frame.seconds, frame.image):
                self._note(self._tracker.update(self._gate.look(boxes)))

    def finish(self) -> list[Span]:
        """Return the visits by their start."""
        self._note(self._tracker.finish(self._read))
        return [self._spans[number] for number in sorted(self._spans)]

    def _note(self, changes: Sequence[Change]) -> None:
        for _, visit in changes:
            if visit.end is not None:
                best = visit.best
                self._spans[visit.id] = Span(best.label, visit.start, visit.end, best.score)
