"""Detect and draw file by file, with each result in a journal before the next is begun."""

import io
import itertools
import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from PIL import Image

from ...formats.detection_files import Box, Finding
from ...media.exif import capture_time
from ...media.footage import Footage
from ...media.video import Frame, is_video, write_video
from ...media.views import is_familiar
from ...storage import Journal, PictureFolder, digest, picture_name
from ...visualization.boxes import draw_detections, to_jpeg
from ..inference.boxes import to_boxes, to_instances
from ..inference.inferencer import OVInferencer
from ..inference.loop import ImageLoop, Task
from ..inference.request import Request
from ..watch.looking import tracking_request
from .visits import Span, VisitCounter


@dataclass(slots=True)
class Source:
    """One input file, once it has been gone through.

    Attributes:
        path: The file.
        key: Stands for it in the journal, and changes when the file does.
        first_id: The image id of its first frame.
        picture: The name of its drawn picture or video, or None if nothing is drawn.
        count: How many of its frames have a result.
        error: Why the file, or a part of it, was unreadable.
        time: When a photo was taken, if it says so.
        burst: The number of its burst, from 1, once all files are done.
        fps: A video's frame rate.
        visits: Those in a video.
    """

    path: Path
    key: str
    first_id: int
    picture: str | None
    count: int = 0
    error: str | None = None
    time: datetime | None = None
    burst: int | None = None
    fps: float = 0
    visits: Sequence[Span] = ()


@dataclass(frozen=True)
class DetectionRun:
    """Detection and drawing, file by file.

    Attributes:
        journal: Holds a result under ``key/number``, and under ``key/picture`` that a file is done.
        inferencer: The model.
        request: As it has accepted it.
        stride: The frame stride of videos.
        pictures: Receives the drawn pictures and videos.
        draw: Save a picture or video with boxes for each input.
        frames: If given, receives each examined frame of a video, without boxes.
    """

    journal: Journal
    inferencer: OVInferencer
    request: Request
    stride: int
    pictures: PictureFolder
    draw: bool
    frames: PictureFolder | None = None

    def process(self, loop: ImageLoop, path: Path, first_id: int) -> Source:
        """Do whatever is left to do for a file."""
        video = is_video(path)
        picture = picture_name(first_id, path, '.mp4' if video else '.jpg')
        source = Source(path, _file_key(path), first_id, picture if self.draw else None)
        source.time = None if video else capture_time(path)
        if done := self.journal.get(f'{source.key}/{source.picture}'):
            count, stamp, *of_video = json.loads(done)
            # An older journal has no visits, and clean frames are not in it.
            whole = not video or (of_video and self.frames is None)
            if whole and (not self.draw or self.pictures.keep(picture, stamp)):
                source.count, (source.fps, visits) = count, of_video or (0, [])
                source.visits = [Span(*visit) for visit in visits]
                loop.skip(count)
                return source

        # Half a video cannot be added to, so it is drawn anew; its stored results are used.
        footage = Footage(path, self.stride)
        if first := next(footage, None):
            self._examine(loop, source, first, footage)
        source.error = footage.error
        if not source.error:  # an error may pass, so it is not stored
            state = [source.count, self.pictures.stamps.get(picture), source.fps, source.visits]
            self.journal.put(f'{source.key}/{source.picture}', json.dumps(state).encode())
        return source

    def findings(self, source: Source) -> Iterator[Finding]:
        """Yield the COCO record and the boxes of each image of a processed file."""
        picture = source.picture and f'{self.pictures.folder.name}/{source.picture}'
        for number in range(source.count):
            fields, boxes = _parse(self.journal.get(f'{source.key}/{number}') or b'')
            image = dict(id=source.first_id + number, file_name=str(source.path), **fields)
            if 'frame' in fields:  # readers of COCO tell images apart by file_name
                saved = _frame_name(source, number, fields['frame'])
                name = self.frames and self.frames.folder / saved
                name_in_video = f'{source.path}#frame={fields["frame"]}'
                image.update(file_name=str(name or name_in_video), video=str(source.path))
            if source.time:
                image.update(date_captured=str(source.time), burst=source.burst)
            yield dict(image, picture=picture), self._kept(boxes)

    def _examine(self, loop: ImageLoop, source: Source, first: Frame, rest: Footage) -> None:
        frames = enumerate(itertools.chain([first], rest))
        tasks = (Task(f'{source.key}/{number}', frame) for number, frame in frames)
        counter = VisitCounter(self.request)
        with self._canvas(source.picture, first) as draw:
            for (_, frame), answer in loop.run(tasks, self._ask):
                boxes = _parse(answer)[1]
                draw(frame, self._kept(boxes))
                if frame.index is not None:
                    counter.add(frame, boxes)
                    if self.frames:
                        name = _frame_name(source, source.count, frame.index)
                        self.frames.write(name, _clean_jpeg(frame))
                source.count += 1
        source.fps, source.visits = first.fps, counter.finish()

    def _ask(self, frame: Frame) -> bytes:
        request = self.request if frame.index is None else tracking_request(self.request)
        boxes = to_boxes(self.inferencer.predict(frame, request).pred_instances)
        height, width = frame.image.shape[:2]
        fields = dict(width=width, height=height, **frame.place)
        if request.calibration and not is_familiar(frame.image, request.calibration.views):
            fields.update(unfamiliar=True)
        return json.dumps([fields, boxes]).encode()

    def _kept(self, boxes: list[Box]) -> list[Box]:
        """Drop the weaker boxes that the journal holds: they only continue visits."""
        return boxes[: self.request.num_kept([box.score for box in boxes])]

    @contextmanager
    def _canvas(self, name: str | None, first: Frame) -> Iterator[Callable]:
        """Give a function that takes each frame of a file with its boxes."""

        def drawn(frame: Frame, boxes: list[Box]) -> Image.Image:
            return draw_detections(frame.image, to_instances(boxes, self.request.names))

        if name is None:
            yield lambda *_: None
        elif first.index is None:
            yield lambda *found: self.pictures.write(name, to_jpeg(drawn(*found)))
        else:
            with (
                self.pictures.writing(name, '.mp4') as partial,
                write_video(partial, first.fps / self.stride) as add,
            ):
                yield lambda *found: add(drawn(*found))


def _parse(answer: bytes) -> Finding:
    fields, rows = json.loads(answer)
    return fields, [Box(*row) for row in rows]


def _frame_name(source: Source, number: int, index: int) -> str:
    """With the index in it, boxes that a user corrected cannot come to label another frame."""
    return picture_name(source.first_id + number, source.path, f'_{index}.jpg')


def _clean_jpeg(frame: Frame) -> bytes:
    """Compress lightly, since compression changes scores."""
    picture, buffer = Image.fromarray(frame.image[..., ::-1]), io.BytesIO()
    picture.save(buffer, 'JPEG', quality=95, subsampling=0)
    return buffer.getvalue()


def _file_key(path: Path) -> str:
    try:
        status = path.stat()
    except OSError:  # reading it will say why
        return ''
    # The time of the last change cannot be set back, as a copy sets back that of modification.
    version = status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return digest([ascii((os.path.abspath(path), *version))])
