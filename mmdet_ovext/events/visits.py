"""Turn looks into visits: one start and one end for each object that comes by."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from .looks import Look, Rectangle, Sighting, area, intersection, iou
from .tracks import SAME_PLACE, Track

STILL_ODDS = 3  # times the threshold's odds, for an object that was not seen to arrive
LOST, LOST_AT_EDGE = 5, 2  # seconds of misses after its place changed, which end a visit
UNCONFIRMED = 300  # seconds without a box, which end it even if its place has not changed
PART_INSIDE = 0.7
MAX_FIXTURES = 100


@dataclass(frozen=True)
class Visit:
    """One object's stay. Times are seconds from the start of the source.

    Attributes:
        id: Counts the tracker's visits, from 1.
        start: When it was first seen.
        end: When it was found to be gone; None until then.
        best: Its highest-scoring box so far, whose label is the visit's class.
        best_seconds: The time of that box.
    """

    id: int
    start: float
    end: float | None
    best: Sighting
    best_seconds: float


class Change(NamedTuple):
    """What a look did to a visit. ``'better'`` says that this look has its new best box."""

    kind: Literal['start', 'better', 'end']
    visit: Visit


def tracking_floor(score_thr: float) -> float:
    """Return the score above which a box continues a visit. The tracker ignores all others."""
    return score_thr / 2


class VisitTracker:
    """Follows the looks of one source.

    One box above the threshold starts a visit, if it is new to the background. Waiting for a second
    would cost a whole pass of the model. A box that is part of the background is remembered as a
    fixture: it starts a visit only with a much higher score, and only once.
    """

    def __init__(self, score_thr: float) -> None:
        self.score_thr = score_thr
        self._still_thr = STILL_ODDS * score_thr / (1 + (STILL_ODDS - 1) * score_thr)
        self._visits: dict[Track, Visit] = {}
        self._fixtures: dict[Track, bool] = {}  # whether it has had its visit
        self._count, self._size = 0, (0, 0)

    def update(self, look: Look) -> list[Change]:
        """Take the next look, and return what it changes: starts first, and ends last."""
        floor, seconds = tracking_floor(self.score_thr), look.seconds
        sightings = [sighting for sighting in look.sightings if sighting.score > floor]
        tracks = [*self._visits, *self._fixtures]
        for track in tracks:
            if look.size != self._size:
                track.rescale(look.size[0] / self._size[0], look.size[1] / self._size[1])
            track.advance(look)
        self._size = look.size

        owners, better = self._match(sightings, seconds), []
        for index, track in owners.items():
            track.hit(sighting := sightings[index], seconds)
            if track in self._visits and sighting.score > self._visits[track].best.score:
                visit = replace(self._visits[track], best=sighting, best_seconds=seconds)
                self._visits[track] = visit
                better.append(Change('better', visit))
        for track in set(tracks).difference(owners.values()):
            track.miss(seconds)
        started = [
            self._consider(sighting, owners.get(index), seconds)
            for index, sighting in enumerate(sightings)
            if owners.get(index) not in self._visits
        ]
        ended = [self._end(x, seconds) for x in list(self._visits) if self._is_over(x, seconds)]
        while len(self._fixtures) > MAX_FIXTURES:
            del self._fixtures[min(self._fixtures, key=lambda x: (self._fixtures[x], x.seen))]
        return [*filter(None, started), *better, *ended]

    def finish(self, seconds: float) -> list[Change]:
        """End every visit, as when the source stops. What stands starts none if it comes back."""
        return [self._end(track, seconds) for track in list(self._visits)]

    def _match(self, sightings: list[Sighting], seconds: float) -> dict[int, Track]:
        """Pair boxes with tracks, greedily by cost, and return each box's track by its index."""
        pairs: list[tuple[float, int, Track]] = []
        for index, sighting in enumerate(sightings):
            weak = 0.5 * (sighting.score <= self.score_thr)
            pairs += (
                (track.cost(sighting, seconds) + weak, index, track) for track in self._visits
            )
            pairs += (
                (1.2 - overlap, index, track)
                for track in self._fixtures
                if (overlap := iou(track.box, sighting.box)) >= SAME_PLACE
                and track.label == sighting.label
                and not (sighting.is_new and len(track.missed) > 1)  # it left, and another came
            )
        owners: dict[int, Track] = {}
        for cost, index, track in sorted(pairs, key=lambda pair: pair[0]):
            if cost < math.inf and index not in owners and track not in owners.values():
                owners[index] = track
        return owners

    def _consider(self, sighting: Sighting, fixture: Track | None, seconds: float) -> Change | None:
        """Start a visit for a box that continues none, or else remember it if it stands still."""
        arrived = sighting.is_new and fixture is None
        if (
            sighting.score > (self.score_thr if arrived else self._still_thr)
            and not (fixture and self._fixtures[fixture])
            and not self._is_duplicate(sighting, seconds)
        ):
            if fixture:
                del self._fixtures[fixture]
            self._count += 1
            visit = Visit(self._count, seconds, None, sighting, seconds)
            self._visits[Track(sighting, seconds)] = visit
            return Change('start', visit)
        if not sighting.is_new and fixture is None:
            self._fixtures[Track(sighting, seconds)] = False
        return None

    def _is_duplicate(self, sighting: Sighting, seconds: float) -> bool:
        """Tell whether a box shows an object that has its visit, or had it and still stands."""
        spent = (track for track, had in self._fixtures.items() if had and not track.missed)
        return any(
            track.label == sighting.label and _is_part(sighting.box, track.box)
            for track in (*self._visits, *(() if sighting.is_new else spent))
            if track.seen == seconds or not (sighting.is_new or track.missed)
        )

    def _is_over(self, track: Track, seconds: float) -> bool:
        if not track.missed:
            return seconds - track.seen >= UNCONFIRMED
        leaving = track.at_edge(self._size) and not track.stands
        return seconds - track.missed[0] >= (LOST_AT_EDGE if leaving else LOST)

    def _end(self, track: Track, seconds: float) -> Change:
        if track.stands:
            self._fixtures[track] = True
        end = track.missed[0] if track.missed else seconds
        return Change('end', replace(self._visits.pop(track), end=end))


def _is_part(box: Rectangle, other: Rectangle) -> bool:
    """Tell whether a box is a part of another, or the whole of which that is a large part."""
    shared = intersection(box, other)
    return shared > PART_INSIDE * min(area(box), area(other)) and area(box) < 4 * area(other)


def find_visits(looks: Iterable[Look], score_thr: float) -> list[Visit]:
    """Replay the looks of one source at a threshold, and return its visits by their start."""
    tracker, changes, seconds = VisitTracker(score_thr), [], 0.0
    for look in looks:
        changes += [change for change in tracker.update(look) if change.kind == 'end']
        seconds = look.seconds
    return sorted((visit for _, visit in changes + tracker.finish(seconds)), key=lambda v: v.id)
