"""Detect and draw file by file, with each result in a journal before the next is begun."""

import itertools
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from ...formats.detection_files import Box, Finding
from ...media.footage import Footage
from ...media.video import Frame, is_video, write_video
from ...storage import Journal, PictureFolder, digest, picture_name
from ...visualization.boxes import draw_detections, to_jpeg
from ..inference.boxes import to_boxes, to_instances
from ..inference.inferencer import OVInferencer
from ..inference.loop import ImageLoop, Task
from ..inference.request import Request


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
    """

    path: Path
    key: str
    first_id: int
    picture: str | None
    count: int = 0
    error: str | None = None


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
    """

    journal: Journal
    inferencer: OVInferencer
    request: Request
    stride: int
    pictures: PictureFolder
    draw: bool

    def process(self, loop: ImageLoop, path: Path, first_id: int) -> Source:
        """Do whatever is left to do for a file."""
        picture = picture_name(first_id, path, '.mp4' if is_video(path) else '.jpg')
        source = Source(path, _file_key(path), first_id, picture if self.draw else None)
        if done := self.journal.get(f'{source.key}/{source.picture}'):
            count, stamp = json.loads(done)
            if not self.draw or self.pictures.keep(picture, stamp):
                source.count = count
                loop.skip(count)
                return source

        # Half a video cannot be added to, so it is drawn anew; its stored results are used.
        footage = Footage(path, self.stride)
        if first := next(footage, None):
            frames = enumerate(itertools.chain([first], footage))
            tasks = (Task(f'{source.key}/{number}', frame) for number, frame in frames)
            with self._canvas(source.picture, first) as draw:
                for task, answer in loop.run(tasks, self._ask):
                    draw(task.image, self._parse(answer)[1])
                    source.count += 1
        source.error = footage.error
        if not source.error:  # an error may pass, so it is not stored
            state = json.dumps([source.count, self.pictures.stamps.get(picture)])
            self.journal.put(f'{source.key}/{source.picture}', state.encode())
        return source

    def findings(self, source: Source) -> Iterator[Finding]:
        """Yield the COCO record and the boxes of each image of a processed file."""
        picture = source.picture and f'{self.pictures.folder.name}/{source.picture}'
        for number in range(source.count):
            fields, boxes = self._parse(self.journal.get(f'{source.key}/{number}') or b'')
            image = dict(id=source.first_id + number, file_name=str(source.path), **fields)
            yield dict(image, picture=picture), boxes

    def _ask(self, frame: Frame) -> bytes:
        boxes = to_boxes(self.inferencer.predict(frame, self.request).pred_instances)
        height, width = frame.image.shape[:2]
        return json.dumps([dict(width=width, height=height, **frame.place), boxes]).encode()

    def _parse(self, answer: bytes) -> Finding:
        fields, rows = json.loads(answer)
        boxes = [Box(*row) for row in rows]
        # A journal of 0.3.0 also holds the boxes that a calibration's `rest_thr` drops.
        return fields, boxes[: self.request.num_kept([box.score for box in boxes])]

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


def _file_key(path: Path) -> str:
    try:
        status = path.stat()
    except OSError:  # reading it will say why
        return ''
    # The time of the last change cannot be set back, as a copy sets back that of modification.
    version = status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return digest([ascii((os.path.abspath(path), *version))])
