"""A threshold for false visits a day, from the pipeline of ``ovext watch`` on empty videos."""

import json
import logging
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

from mmdet.structures import DetDataSample

from ...evaluation.alarm_rate import round_up
from ...evaluation.bursts import fit_visits, seconds_needed, threshold_grid
from ...events import READ_GAP, VisitTracker, check_zones
from ...formats.calibration import encode_views
from ...formats.detection_files import Box
from ...media.footage import Footage
from ...media.video import Frame, is_video, stated_seconds
from ...media.views import Scenes
from ...storage import Journal, hash_file
from ..inference.boxes import to_boxes, to_instances
from ..inference.inferencer import OVInferencer
from ..inference.loop import ImageLoop, Task
from ..inference.request import Request
from ..inference.tiles import Window
from ..promise import describe_duration
from ..watch.looking import Lookout
from .suspects import Suspects

logger = logging.getLogger(__name__)

LOWEST = 0.5  # of the model's own threshold; under that, one object starts several visits
LEFT_OUT = dict(
    photos='photos, which need --alarm-rate',
    taught='videos that the model was taught with',
    duplicates='copies of a video',
)


class PerDay:
    """Calibration for ``alarms_per_day``, with the attributes and methods of ``PerImage``."""

    def __init__(self, alarms_per_day: float, burst: float, zones: Iterable[Any] | None) -> None:
        self.rate, self.burst, self.zones = float(alarms_per_day), float(burst), check_zones(zones)
        self.needed = seconds_needed(self.rate, self.burst)
        self.promise: dict = dict(alarms_per_day=self.rate, zones=self.zones)
        self.settings: dict = dict(unit='visits')
        self._videos: dict[str, tuple[Path, float]] = {}  # with the stated length, by hash
        self._left_out: Counter[str] = Counter()
        self._unreadable: list[dict] = []

    def check(self, files: Sequence[Path], learned: Collection[str]) -> None:
        """Choose the videos that count, and refuse them if their headers say they are too short."""
        for path in files:
            if path.is_file() and not is_video(path):
                self._left_out['photos'] += 1
                continue
            try:
                length = stated_seconds(path)
            except ValueError as error:
                self._report(path, str(error))
                continue
            if (key := hash_file(path)) in learned or key in self._videos:
                self._left_out['taught' if key in learned else 'duplicates'] += 1
            else:
                self._videos[key] = path, length
        lengths = [length for _, length in self._videos.values()]
        if all(lengths) and sum(lengths) < self.needed:  # a raw stream states no length
            # Advise on the safe side: a header can state more than the frames fill.
            raise ValueError(self._too_short(sum(max(0, x - READ_GAP) for x in lengths)))

    def fit(
        self,
        files: Sequence[Path],
        inferencer: OVInferencer,
        request: Request,
        journal: Journal,
        suspects: Suspects,
    ) -> tuple[float, dict]:
        """Watch the videos once, with a tracker for each threshold."""
        thresholds = threshold_grid(max(LOWEST * inferencer.score_thr, 1e-3))
        request = replace(request, score_thr=float(thresholds[-1]))
        starts: list[list[float]] = [[] for _ in thresholds]
        scenes, seconds = Scenes(), 0.0
        with ImageLoop(journal) as loop:
            for key, (path, stated) in self._videos.items():
                stored = cast(OVInferencer, _Stored(inferencer, loop, key))
                lookout = Lookout(stored, request, self.zones)
                trackers, began = list(map(VisitTracker, thresholds.tolist())), seconds
                for frame, length in _with_lengths(footage := Footage(path, gap=READ_GAP)):
                    seconds += length
                    if (look := lookout.see(frame)) is None:
                        continue
                    scenes.add(frame.image)
                    for tracker, times in zip(trackers, starts, strict=True):
                        changes = tracker.update(look)
                        times += (seconds for change in changes if change.kind == 'start')
                    for kind, visit in changes:  # at the lowest threshold
                        if kind != 'end':
                            box = Box(*visit.best.box, visit.best.score, visit.best.label)
                            suspects.add((key, visit.id), box, path, frame)
                if footage.error:
                    self._report(path, footage.error)
                else:  # the frames after the last one read, which add up over many short files
                    seconds += min(max(began + stated - seconds, 0), READ_GAP)
        if seconds < self.needed:
            raise ValueError(self._too_short(seconds))

        fit = fit_visits(thresholds, starts, seconds, self.rate, self.burst)
        counts = dict(videos=len(self._videos), seconds=round(seconds, 2), alarms=fit.alarms)
        return fit.threshold, dict(
            burst=round(fit.burst, 1),
            supported=fit.supported and round_up(fit.supported),
            footage=dict(counts, **self._left_out),
            unreadable=self._unreadable,
            views=encode_views(scenes.views),
        )

    def _report(self, path: Path, error: str) -> None:
        self._unreadable.append(dict(file_name=str(path), error=error))
        logger.warning('not counted: %s', error)

    def _too_short(self, seconds: float) -> str:
        notes = [
            f'a rate of {self.rate:,.12g} a day needs at least {describe_duration(self.needed)} '
            f'of empty video, and these files hold {describe_duration(seconds)}',
            *(
                f'left out, as {LEFT_OUT[kind]}: {count:,}'
                for kind, count in self._left_out.items()
            ),
        ]
        advice = [f'add {describe_duration(round_up(self.needed - seconds, 3))}']
        if seconds:
            advice.append(f'allow {round_up(self.rate * self.needed / seconds):.12g} a day')
        bursts = f'. This allows for bursts of {self.burst:g} (--burst)' if self.burst > 1 else ''
        return f'{"; ".join(notes)}: {", or ".join(advice)}{bursts}'


def _with_lengths(frames: Iterable[Frame]) -> Iterator[tuple[Frame, float]]:
    """Give each frame the seconds of footage that it adds. A gap in a recording adds little."""
    before = None
    for frame in frames:
        step = 1 / frame.fps if before is None else frame.seconds - before
        yield frame, min(max(step, 0), max(1, 2 / frame.fps))
        before = frame.seconds


@dataclass(frozen=True)
class _Stored:
    """The inferencer as a ``Lookout`` uses it, with the answers for one video in the journal."""

    inferencer: OVInferencer
    loop: ImageLoop
    key: str

    def windows(self, width: int, height: int, request: Request) -> list[Window]:
        return self.inferencer.windows(width, height, request)

    def predict(self, frame: Frame, request: Request, windows: Sequence[Window]) -> DetDataSample:
        def ask(frame: Frame) -> bytes:
            found = self.inferencer.predict(frame, request, windows).pred_instances
            return json.dumps(to_boxes(found)).encode()

        task = Task(f'{self.key}/{frame.index}/{request.score_thr}/{windows}', frame)
        [(_, answer)] = self.loop.run([task], ask)
        boxes = [Box(*row) for row in json.loads(answer)]
        return DetDataSample(pred_instances=to_instances(boxes, request.names))
