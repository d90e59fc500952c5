"""One source under watch: its frames go through the gate, the model and the tracker."""

import logging
import re
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

from ...events import READ_GAP, VisitTracker, Zones
from ...events.motion import PERIOD
from ...media.addresses import Address
from ...media.footage import Footage
from ...media.reel import Reel
from ...media.video import Frame
from ...storage import hash_json
from ..inference.inferencer import OVInferencer
from ..inference.request import Request
from ..promise import AlarmMonitor, CameraCheck
from .looking import Lookout
from .outputs import Outputs
from .recorder import Recorder

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Shared:
    """What all sources of a run have in common. ``ids`` numbers their visits."""

    inferencer: OVInferencer
    request: Request
    zones: Zones
    outputs: Outputs
    encoder: Executor
    ids: Iterator[int]


class Camera:
    """Call :meth:`step` and then :meth:`events` in turn, and :meth:`close` before the last events.

    Attributes:
        ended: Whether no more frames will come.
    """

    def __init__(self, name: str, reel: Reel, shared: Shared) -> None:
        request = shared.request
        assert request.score_thr is not None
        self.name, self.ended, self._ids = name, False, shared.ids
        self._lookout = Lookout(shared.inferencer, request, shared.zones)
        self._tracker = VisitTracker(request.score_thr)
        self._recorder = Recorder(
            shared.outputs, request.names, reel, shared.encoder, self._identify
        )
        self._view, self._rate = CameraCheck(request.calibration), AlarmMonitor(request.calibration)
        self._notes: deque[tuple[str, float, dict]] = deque()
        self._seconds, self._size, self._in_order = 0.0, '', True

    def step(self) -> bool:
        """Process the next frame, and tell whether there was one."""
        raise NotImplementedError

    def close(self) -> None:
        """End the open visits."""
        self.ended = self._in_order = True
        self._recorder.add(self._tracker.finish(self._seconds))

    def events(self) -> Iterator[dict]:
        """Yield the events that are ready."""
        for kind, seconds, fields in self._recorder.events(self._seconds, self._in_order):
            yield self._event(kind, seconds, fields)
        while self._notes:
            yield self._event(*self._notes.popleft())

    def _see(self, frame: Frame, live: bool = False) -> None:
        seconds = self._seconds = frame.seconds
        before, self._size = self._size, '{1} x {0}'.format(*frame.image.shape)
        if before and before != self._size:
            self._note('resized', seconds, f'frames were {before}, and are now {self._size}')
        if message := self._view.see(frame.image, seconds):
            self._note('unfamiliar', seconds, message)
        if look := self._lookout.see(frame, live):
            changes = self._tracker.update(look)
            self._recorder.add(changes, frame.image)
            for change in changes:
                if change.kind == 'start' and (message := self._rate.add(seconds)):
                    self._note('frequent', seconds, message)

    def _note(self, kind: str, seconds: float, message: str) -> None:
        logger.warning('%s: %s: %s', self.name, kind, message)
        self._notes.append((kind, seconds, dict(message=message)))

    def _event(self, kind: str, seconds: float, fields: dict) -> dict:
        return dict(event=kind, source=self.name, seconds=seconds, **fields)

    def _identify(self, seconds: float) -> tuple[int, str]:
        number = next(self._ids)
        return number, f'{self._stem(seconds)}_{number}'

    def _stem(self, seconds: float) -> str:
        """Begin the names of a visit's files."""
        raise NotImplementedError


class FileCamera(Camera):
    """A video, read as fast as it can be. Its events and file names are the same in every run."""

    def __init__(self, path: Path, shared: Shared) -> None:
        self._reel, self._frames = Reel(), Footage(path, gap=READ_GAP)
        super().__init__(str(path), self._reel, shared)
        # With this in their names, another video or other settings replace no earlier picture.
        file = (str(path.resolve()), path.stat().st_mtime_ns) if path.exists() else None
        run = hash_json([file, shared.inferencer.settings, shared.request.settings, shared.zones])
        self._prefix = f'{_slug(path.stem)}_{run[:6]}'

    def step(self) -> bool:
        if frame := next(self._frames, None):
            self._reel.add(frame.seconds, frame.image)
            self._see(frame)
        else:
            if error := self._frames.error:
                self._note('unreadable', self._seconds, error.removeprefix(f'{self.name}: '))
            self.close()
        return True

    def _stem(self, seconds: float) -> str:
        return f'{self._prefix}_{int(seconds):06d}s'


class LiveCamera(Camera):
    """A stream or device, of which only the newest frame is taken.

    Attributes:
        failure: Why it was last lost.
    """

    def __init__(self, address: Address, shared: Shared) -> None:
        from ...media.live import LiveSource

        self.source, self.failure = LiveSource(address, READ_GAP), ''
        super().__init__(address.name, self.source.reel, shared)
        self._in_order, self._lost = False, False

    def step(self) -> bool:
        ended, self._in_order = self.source.ended, False
        if self.source.notices:
            kind, seconds, message = self.source.notices.popleft()
            self._note(kind, seconds, message)
            if kind == 'lost':
                self._recorder.add(self._tracker.finish(max(seconds, self._seconds)))
                self._in_order, self.failure = True, message
            self._lost = kind == 'lost'
        elif not self._lost and (frame := self.source.take(PERIOD)):
            self._see(frame, live=True)
        elif ended:
            logger.info('%s is a recording, and has played to its end.', self.name)
            self.close()
        else:
            return False
        return True

    def close(self) -> None:
        self.source.close()
        super().close()

    def _clock(self, seconds: float) -> datetime:
        return datetime.now().astimezone() - timedelta(seconds=self.source.seconds - seconds)

    def _event(self, kind: str, seconds: float, fields: dict) -> dict:
        time = self._clock(seconds).isoformat(timespec='milliseconds')
        return super()._event(kind, seconds, dict(time=time, **fields))

    def _stem(self, seconds: float) -> str:
        return f'{self._clock(seconds):%Y-%m-%d_%H-%M-%S}_{_slug(self.name.split("://")[-1])}'


def _slug(name: str) -> str:
    return re.sub(r'\W+', '-', name).strip('-')[:40] or 'source'
