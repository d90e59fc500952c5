"""Turn the changes of one source's visits into events, with their pictures and clips."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass

import numpy as np

from ...events import Change, Visit
from ...formats.detection_files import Box
from ...media.reel import Reel, encode_clip
from ...visualization.boxes import draw_detections, to_jpeg, to_picture
from ..inference.boxes import to_instances
from .outputs import Outputs

CLIP_BEFORE, CLIP_AFTER = 2, 8  # seconds around a visit's start


@dataclass
class _Files:
    """What is saved of an open visit, and what is still to be."""

    id: int
    stem: str
    visit: Visit
    best_image: np.ndarray | None  # until it is saved
    picture: str | None = None
    clean_picture: str | None = None
    clip: str | None = None
    encoding: Future[bytes] | None = None
    has_clip: bool = False


class Recorder:
    """Saves a visit's first frame at its start, and its best frame in their place at its end.

    Args:
        outputs: Where the files go.
        names: The classes.
        reel: The source's recent frames.
        encoder: Encodes clips in the background, so that they delay no alarm.
        identify: Gives a new visit's id and the stem of its file names, from its start.
    """

    def __init__(
        self,
        outputs: Outputs,
        names: Sequence[str],
        reel: Reel,
        encoder: Executor,
        identify: Callable[[float], tuple[int, str]],
    ) -> None:
        self._outputs, self._names, self._reel = outputs, names, reel
        self._encoder, self._identify = encoder, identify
        self._files: dict[int, _Files] = {}
        self._starts: deque[_Files] = deque()
        self._ends: deque[_Files] = deque()

    def add(self, changes: Sequence[Change], image: np.ndarray | None = None) -> None:
        """Take what the tracker made of a frame."""
        for kind, visit in changes:
            if kind == 'start':
                self._files[visit.id] = _Files(*self._identify(visit.start), visit, image)
                self._starts.append(self._files[visit.id])
            files = self._files[visit.id]
            files.visit = visit
            if kind == 'better':
                files.best_image = image
            elif kind == 'end':
                self._ends.append(files)

    def events(self, seconds: float, wait: bool) -> Iterator[tuple[str, float, dict]]:
        """Yield the kind, time and fields of each event that is ready.

        An end is ready once its clip is saved. ``wait`` says to wait for that.
        """
        while self._starts:
            files = self._starts.popleft()
            yield 'start', files.visit.start, self._describe(files)
        for files in self._files.values():
            self._save_clip(files, seconds, wait)
        while self._ends and self._ends[0].has_clip:
            files = self._files.pop(self._ends.popleft().visit.id)
            visit = files.visit
            assert visit.end is not None
            duration = round(visit.end - visit.start, 3)
            yield 'end', visit.end, dict(self._describe(files), clip=files.clip, duration=duration)

    def _save_clip(self, files: _Files, seconds: float, wait: bool) -> None:
        start, end = files.visit.start, files.visit.end
        if files.has_clip or (end is None and seconds < start + CLIP_AFTER):
            return
        if files.encoding is None:
            last = start + CLIP_AFTER if end is None else min(start + CLIP_AFTER, end + 1)
            clip = self._reel.cut(start - CLIP_BEFORE, last)
            files.encoding = self._encoder.submit(encode_clip, clip)
        if wait or files.encoding.done():
            files.clip = self._outputs.save(f'{files.stem}.mp4', files.encoding.result())
            files.encoding, files.has_clip = None, True

    def _describe(self, files: _Files) -> dict:
        """Save the best frame so far, and return the fields of an event."""
        best, save = files.visit.best, self._outputs.save
        if (image := files.best_image) is not None:
            found = to_instances([Box(*best.box, best.score, best.label)], self._names)
            drawn = save(f'{files.stem}.jpg', to_jpeg(draw_detections(image, found)))
            clean = save(f'{files.stem}_clean.jpg', to_jpeg(to_picture(image)))
            files.picture, files.clean_picture = (
                drawn or files.picture,
                clean or files.clean_picture,
            )
            files.best_image = None
        return {
            'id': files.id,
            'class': self._names[best.label],
            'score': round(best.score, 4),
            'box': [round(edge, 1) for edge in best.box],
            'picture': files.picture,
            'clean_picture': files.clean_picture,
        }
