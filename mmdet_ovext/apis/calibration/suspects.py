"""The highest-scoring pictures of a calibration, drawn so that a user can check them."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ...formats.detection_files import Box
from ...media.video import Frame
from ...storage import PictureFolder, picture_name
from ...visualization.boxes import draw_detections, to_jpeg
from ..inference.boxes import to_instances

NUM_SHOWN = 8


class _Suspect(NamedTuple):
    box: Box
    path: Path
    place: dict
    jpeg: bytes


class Suspects:
    """Keeps the best picture of each of the ``NUM_SHOWN`` best groups, such as scenes or visits."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self._best: dict[object, _Suspect] = {}  # best first

    def add(self, group: object, box: Box, path: Path, frame: Frame) -> None:
        """Offer a picture with its best box."""
        last = list(self._best.values())[-1] if len(self._best) == NUM_SHOWN else None
        if (rival := self._best.get(group, last)) and box.score <= rival.box.score:
            return
        jpeg = to_jpeg(draw_detections(frame.image, to_instances([box], self.names)))
        self._best[group] = _Suspect(box, path, frame.place, jpeg)
        self._best = dict(sorted(self._best.items(), key=lambda x: -x[1].box.score)[:NUM_SHOWN])

    def write(self, pictures: PictureFolder) -> list[dict]:
        """Save the pictures, and return the calibration's ``highest``."""
        records = []
        for rank, suspect in enumerate(self._best.values(), start=1):
            pictures.write(name := picture_name(rank, suspect.path, '.jpg'), suspect.jpeg)
            records.append(
                {
                    'file_name': str(suspect.path),
                    **suspect.place,
                    'class': self.names[suspect.box.label],
                    'score': suspect.box.score,
                    'picture': f'{pictures.folder.name}/{name}',
                }
            )
        return records
