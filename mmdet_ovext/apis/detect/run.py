"""Detect and draw file by file, with each result in a journal before the next is begun."""

import itertools
import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from PIL import Image

from ...formats.detection_files import Box, Finding
from ...media.footage import Footage
from ...media.video import Frame, is_video, write_video
from ...storage import Journal, PictureFolder, digest
from ...visualization.boxes import draw_detections, to_jpeg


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
    """Answers from the journal where it can, and from the model otherwise.

    Attributes:
        journal: Holds a result under ``key/number``, and under ``key/picture`` that a file is done.
        predict: Runs the model on one image.
        names: The classes.
        stride: Of the frames of a video.
        pictures: Where to draw.
        draw: Whether to.
    """

    journal: Journal
    predict: Callable[[np.ndarray], DetDataSample]
    names: Sequence[str]
    stride: int
    pictures: PictureFolder
    draw: bool

    def process(self, path: Path, first_id: int, advance: Callable[[int], object]) -> Source:
        """Do whatever is left to do for a file, and tell ``advance`` the number of frames done."""
        picture = picture_name(first_id, path, '.mp4' if is_video(path) else '.jpg')
        source = Source(path, _file_key(path), first_id, picture if self.draw else None)
        if done := self.journal.get(f'{source.key}/{source.picture}'):
            count, stamp = json.loads(done)
            if not self.draw or self.pictures.keep(picture, stamp):
                source.count = count
                advance(count)
                return source

        # Half a video cannot be added to, so it is drawn anew; its stored results are used.
        footage = Footage(path, self.stride)
        if first := next(footage, None):
            with self._canvas(source.picture, first) as draw:
                for frame in itertools.chain([first], footage):
                    draw(frame, self._boxes(f'{source.key}/{source.count}', frame))
                    source.count += 1
                    advance(1)
        source.error = footage.error
        if not source.error:  # an error may pass, so it is not stored
            state = json.dumps([source.count, self.pictures.stamps.get(picture)])
            self.journal.put(f'{source.key}/{source.picture}', state.encode())
        return source

    def findings(self, source: Source) -> Iterator[Finding]:
        """Yield the COCO record and the boxes of each image of a processed file."""
        picture = source.picture and f'{self.pictures.folder.name}/{source.picture}'
        for number in range(source.count):
            fields, rows = json.loads(self.journal.get(f'{source.key}/{number}') or b'')
            image = dict(id=source.first_id + number, file_name=str(source.path), **fields)
            yield dict(image, picture=picture), [Box(*row) for row in rows]

    def _boxes(self, key: str, frame: Frame) -> list[Box]:
        if stored := self.journal.get(key):
            return [Box(*row) for row in json.loads(stored)[1]]
        boxes = to_boxes(self.predict(frame.image).pred_instances)
        height, width = frame.image.shape[:2]
        fields = dict(width=width, height=height, **frame.place)
        self.journal.put(key, json.dumps([fields, boxes]).encode())
        return boxes

    @contextmanager
    def _canvas(self, name: str | None, first: Frame) -> Iterator[Callable]:
        """Give a function that takes each frame of a file with its boxes."""

        def drawn(frame: Frame, boxes: list[Box]) -> Image.Image:
            return draw_detections(frame.image, to_instances(boxes, self.names))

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


def picture_name(number: int, path: Path, suffix: str) -> str:
    """The number keeps equal names apart; the cut keeps the name within any file system's limit."""
    return f'{number:05d}_{path.stem[:50]}{suffix}'


def to_boxes(found: InstanceData) -> list[Box]:
    """Return detections as plain values, with every digit."""
    rows = zip(found.bboxes.tolist(), found.scores.tolist(), found.labels.tolist(), strict=True)
    return [Box(x1, y1, x2, y2, score, label) for (x1, y1, x2, y2), score, label in rows]


def to_instances(boxes: Sequence[Box], names: Sequence[str]) -> InstanceData:
    """Undo :func:`to_boxes`."""
    return InstanceData(
        bboxes=torch.tensor([box[:4] for box in boxes]).view(-1, 4),
        scores=torch.tensor([box.score for box in boxes]),
        labels=torch.tensor([box.label for box in boxes], dtype=torch.long),
        label_names=[names[box.label] for box in boxes],
    )


def _file_key(path: Path) -> str:
    try:
        status = path.stat()
    except OSError:  # reading it will say why
        return ''
    # The time of the last change cannot be set back, as a copy sets back that of modification.
    version = status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return digest([ascii((os.path.abspath(path), *version))])
