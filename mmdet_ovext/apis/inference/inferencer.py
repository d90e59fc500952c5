"""Class names and photos in, named boxes out."""

import logging
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from mmdet.structures import DetDataSample

from ...formats import FilePath
from ...media.footage import check_stride, count_images, list_sources, read_frames
from ...media.headers import upright_size
from ...media.images import ImageSource
from ...media.video import Frame, is_video
from ...prompts import Classes
from ...storage import describe_changes
from .defaults import model_options
from .loaded_model import LoadedModel
from .loop import ImageLoop, Task
from .request import Request, make_request
from .selection import score_floor, select_boxes
from .tiles import Window, tile_windows

logger = logging.getLogger(__name__)

ORDINARY_OBJECT = 128  # pixels: a person some way off, in a full-HD frame


class OVInferencer(LoadedModel):
    """Run an open-vocabulary detector on photos, through its config's own test pipeline.

    Args:
        model: A name from ``model-index.yml``, or the path of a config.
        weights: A checkpoint file, URL, transformers folder or ``hf-hub:OWNER/NAME``. By default
            the named model's, or else the config's ``load_from``; having none is an error.
        device: A torch device. By default a GPU if there is one.
        precision: ``'fp32'``, or ``'bf16'`` on a device that has bf16 instructions. Scores and
            boxes are fp32 either way.
        sinks: The number of attention sinks. Like the next two, it overrides the pipeline's
            ``SinkPromptTransform``, and is an error for a model without one.
        sink_init: ``'random'``, ``'mean'``, ``'brackets'``, ``'text:STRING'``, or the control
            ``'dots'``.
        sink_discard: ``'argmax'``, ``'pair'`` or ``'joint'``.

    Attributes:
        model: The detector, in evaluation mode.
        score_thr: The model's default score threshold.
        smallest_object: The least size that it finds well, as a fraction of the picture's.
        settings: The model, weights, precision and sink settings in force, as plain values.

    Example:
        >>> inferencer = OVInferencer()
        >>> [result] = inferencer('garden.jpg', classes=['cat', 'bird'])
        >>> result.pred_instances.label_names
        ['cat']
    """

    _size_noted = False

    @classmethod
    def from_calibration(cls, calibration: FilePath, **options: Any) -> 'OVInferencer':
        """Build the model that a calibration was made with. ``options`` override its settings."""
        return cls(**model_options(make_request(calibration=calibration), **options))

    def __call__(
        self,
        images: ImageSource | Iterable[ImageSource],
        classes: Classes | None = None,
        per_class: bool | None = None,
        score_thr: float | None = None,
        *,
        frame_stride: int = 1,
        **options: Any,
    ) -> list[DetDataSample]:
        """Look for the same classes in every image. A terminal shows the progress of a long call.

        Args:
            images: One or many of: a photo or video file, a folder (searched at any depth), a PIL
                image, or an array in **BGR** order, as in mmdet and OpenCV.
            classes: Names or phrases. A plain string is one class, and a ``Path`` is a text file
                with one per line. By default those of ``calibration``, or else of ``taught``.
            per_class: Ask for each class in a prompt of its own, with its own cap on boxes.
                Otherwise an object gets one box, under its best name.
            score_thr: Keep boxes that score above this. By default ``self.score_thr``.
            frame_stride: Take every ``frame_stride``-th frame of a video.
            **options: ``ignore``, names that take boxes away and are never reported; ``taught``, a
                file of ``ovext teach``; ``min_object``, the size in pixels of the smallest objects,
                for which the image is tiled; ``calibration``, a file of ``ovext calibrate``, which
                gives the threshold and every setting that is not given.

        Returns:
            One sample per image or frame, on the CPU. Its ``pred_instances`` has ``bboxes`` (xyxy,
            in pixels of the upright photo), ``scores``, ``labels`` (indices into ``classes``) and
            ``label_names``, best first. Its ``img_path`` is None unless it came from a file. That
            of a video frame also has ``frame``, from 0, and ``seconds``.

        Raises:
            ValueError: If a class name, the threshold or an image is unusable, a video is
                damaged, or the calibration was made with other settings.
            FileNotFoundError: If a path does not exist.
        """
        request = self.accept(make_request(classes, per_class, score_thr, **options))
        check_stride(frame_stride)
        countable = isinstance(images, ImageSource | Sequence)  # others may run only once
        count = partial(count_images, list_sources(images if countable else ()), frame_stride)
        return list(self._answer(images, request, frame_stride, count))

    def stream(
        self,
        images: ImageSource | Iterable[ImageSource],
        classes: Classes | None = None,
        per_class: bool | None = None,
        score_thr: float | None = None,
        *,
        frame_stride: int = 1,
        **options: Any,
    ) -> Iterator[DetDataSample]:
        """Yield the samples of a call one at a time, for a long video or an endless generator."""
        request = self.accept(make_request(classes, per_class, score_thr, **options))
        check_stride(frame_stride)
        return self._answer(images, request, frame_stride)

    def _answer(
        self,
        images: ImageSource | Iterable[ImageSource],
        request: Request,
        stride: int,
        count: Callable[[], int] | None = None,
    ) -> Iterator[DetDataSample]:
        with ImageLoop(count=count, delay=2 if count else math.inf) as loop:
            for source in list_sources(images):
                path = os.fspath(source) if isinstance(source, str | os.PathLike) else None
                frames = (Task('', frame) for frame in read_frames(source, stride))
                for task, sample in loop.run(frames, partial(self.predict, request=request)):
                    sample.set_metainfo(dict(task.image.place, img_path=path))
                    yield sample

    def accept(self, request: Request) -> Request:
        """Check a request against this model, and return it with the thresholds in force."""
        if (taught := request.taught) and (
            changes := describe_changes(taught.identity, self.identity())
        ):
            raise ValueError(
                f'{taught.path} was taught to another model, {taught.model}: {changes}. '
                'Use that model, or teach this one'
            )
        if calibration := request.calibration:
            calibration.check_model(self.fingerprint, partial(self.reference_answer, request))
            if calibration.score_thr < self.score_thr:
                return replace(request, rest_thr=self.score_thr)
        return replace(request, score_thr=self.score_thr) if request.score_thr is None else request

    def windows(self, width: int, height: int, request: Request) -> list[Window]:
        """Return the parts of an image that the model is shown: all of it, then any tiles."""
        if request.min_object:
            return tile_windows(width, height, request.min_object / self.smallest_object)
        return [(0, 0, width, height)]

    def check_tiles(self, files: Iterable[Path], request: Request) -> None:
        """Refuse before the run, photos and videos that would need too many tiles."""
        for path in files if request.min_object else ():
            try:
                if is_video(path):
                    height, width = next(read_frames(path)).image.shape[:2]
                else:
                    width, height = upright_size(path)
            except (ValueError, OSError):  # the run reports it
                continue
            try:
                self.windows(width, height, request)
            except ValueError as error:
                raise ValueError(f'{path}: {error}') from None

    def predict(
        self, frame: Frame, request: Request, windows: Sequence[Window] | None = None
    ) -> DetDataSample:
        """Answer an accepted request for one photo or frame.

        ``windows`` are the whole picture and some of its tiles. By default all are shown.
        """
        if frame.stretched and request.calibration:
            request.calibration.check_stretched()
        height, width = frame.image.shape[:2]
        if not request.min_object:
            self._note_size(width, height)
        windows = windows or self.windows(width, height, request)
        samples = [
            self.run(frame.image[y1:y2, x1:x2], request, score_floor=score_floor(request))
            for x1, y1, x2, y2 in windows
        ]
        sample, answers = samples[0], [sample.pred_instances for sample in samples]
        sample.pred_instances = select_boxes(answers, windows, request)
        sample.set_metainfo(dict(text=request.names))
        return sample

    def _note_size(self, width: int, height: int) -> None:
        """Warn once if the model shrinks ordinary objects away."""
        smallest = self.smallest_object / 2 * math.sqrt(width * height)  # where misses abound
        if smallest > ORDINARY_OBJECT and not self._size_noted:
            self._size_noted = True
            logger.warning(
                'In a picture of %d x %d, %s sees objects from about %d pixels across. For smaller '
                'ones, give their size as min_object (--min-object).',
                *(width, height, self.settings['model'], round(smallest, -1)),
            )
