"""Class names and photos in, named boxes out."""

import copy
import logging
import math
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import torch
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine.config import Config
from mmengine.logging import MMLogger
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import DefaultScope

from ...checkpoints.building import build_with_weights
from ...datasets.transforms.sink_prompt import SinkPromptTransform
from ...formats import FilePath
from ...media.footage import check_stride, count_images, list_sources, read_frames
from ...media.images import ImageSource
from ...media.video import Frame
from ...prompts import Classes, plain_name
from ..model_index import resolve_model
from .devices import keep_in_fp32, usable_device
from .fingerprint import config_digest, files_digest, reference_picture, weights_digest
from .loop import ImageLoop, Task
from .pipeline import build_pipeline, override_sinks
from .request import Request, make_request

logger = logging.getLogger(__name__)

REFERENCE_BOXES = 3


class OVInferencer:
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
        sink_init: ``'random'``, ``'mean'``, ``'brackets'``, or the control ``'dots'``.
        sink_discard: ``'argmax'``, ``'pair'`` or ``'joint'``.

    Attributes:
        model: The detector, in evaluation mode.
        score_thr: The model's default score threshold.
        settings: The model, weights, precision and sink settings in force, as plain values.

    Example:
        >>> inferencer = OVInferencer('ov-dquo-mini')
        >>> [result] = inferencer('garden.jpg', classes=['cat', 'bird'])
        >>> result.pred_instances.label_names
        ['cat']
    """

    def __init__(
        self,
        model: str | os.PathLike,
        weights: str | os.PathLike | None = None,
        device: str | torch.device | None = None,
        precision: str = 'fp32',
        sinks: int | None = None,
        sink_init: str | None = None,
        sink_discard: str | None = None,
    ) -> None:
        self.device = usable_device(device, precision)
        self.precision = precision
        spec = resolve_model(model, weights)
        self.score_thr = spec.score_thr
        self._config = spec.config
        self._config_digest = config_digest(spec.config)  # before anything writes to the config
        self._references: dict[tuple, dict] = {}

        with _building(spec.config):
            self.pipeline = build_pipeline(spec.config)
            sink_settings = override_sinks(
                self.pipeline, num_sinks=sinks, init=sink_init, discard=sink_discard
            )
            state = spec.read_weights()  # first, so that weights out of reach fail quickly
            detector = build_with_weights(  # mmdet's detectors write to their config
                lambda: MODELS.build(copy.deepcopy(spec.config.model)), state, spec.weights
            )
        self._vocabulary, self._noted = spec.vocabulary(), set[str]()
        self.model = revert_sync_batchnorm(detector).to(self.device).eval()
        if precision == 'bf16' and hasattr(self.model, 'bbox_head'):
            keep_in_fp32(self.model.bbox_head, self.device)
        self.settings: dict = dict(
            model=str(model), weights=spec.weights, precision=precision, sinks=sink_settings
        )

    @cached_property
    def fingerprint(self) -> dict:
        """What the answers depend on, as JSON values that do not change when files move.

        ``config``, ``weights`` and, if the config names local ones, ``files`` are hashes of
        content. ``sinks`` is None if there are none.
        """
        sinks, files = self.settings['sinks'], files_digest(self._config)
        return dict(
            config=self._config_digest,
            weights=weights_digest(self.model),
            precision=self.precision,
            sinks=sinks if sinks and sinks['num_sinks'] else None,
            **({'files': files} if files else {}),
        )

    def __call__(
        self,
        images: ImageSource | Iterable[ImageSource],
        classes: Classes,
        per_class: bool = False,
        score_thr: float | None = None,
        *,
        calibration: FilePath | None = None,
        frame_stride: int = 1,
    ) -> list[DetDataSample]:
        """Look for the same classes in every image. A terminal shows the progress of a long call.

        Args:
            images: One or many of: a photo or video file, a folder (searched at any depth), a PIL
                image, or an array in **BGR** order, as in mmdet and OpenCV.
            classes: Names or phrases. A plain string is one class, and a ``Path`` is a text file
                with one per line.
            per_class: Ask for each class in a prompt of its own, with its own cap on boxes.
            score_thr: Keep boxes that score above this. By default ``self.score_thr``.
            calibration: A file of ``ovext calibrate``, to take the threshold from instead.
            frame_stride: Take every ``frame_stride``-th frame of a video.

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
        request = self.accept(make_request(classes, per_class, score_thr, calibration))
        check_stride(frame_stride)
        countable = isinstance(images, ImageSource | Sequence)  # others may run only once
        count = partial(count_images, list_sources(images if countable else ()), frame_stride)
        return list(self._answer(images, request, frame_stride, count))

    def stream(
        self,
        images: ImageSource | Iterable[ImageSource],
        classes: Classes,
        per_class: bool = False,
        score_thr: float | None = None,
        *,
        calibration: FilePath | None = None,
        frame_stride: int = 1,
    ) -> Iterator[DetDataSample]:
        """Yield the samples of a call one at a time, for a long video or an endless generator."""
        request = self.accept(make_request(classes, per_class, score_thr, calibration))
        check_stride(frame_stride)
        return self._answer(images, request, frame_stride)

    def _answer(
        self,
        images: ImageSource | Iterable[ImageSource],
        request: Request,
        stride: int,
        count: Callable[[], int] | None = None,
    ) -> Iterator[DetDataSample]:
        def ask(frame: Frame) -> DetDataSample:
            return self.predict(frame.image, request)

        with ImageLoop(count=count, delay=2 if count else math.inf) as loop:
            for source in list_sources(images):
                path = os.fspath(source) if isinstance(source, str | os.PathLike) else None
                frames = (Task('', frame) for frame in read_frames(source, stride))
                for task, sample in loop.run(frames, ask):
                    sample.set_metainfo(dict(task.image.place, img_path=path))
                    yield sample

    def accept(self, request: Request) -> Request:
        """Check a request against this model, and return it with the thresholds in force."""
        if calibration := request.calibration:
            answer = partial(self.reference_answer, calibration.classes, calibration.per_class)
            calibration.check_model(self.fingerprint, answer)
            if calibration.score_thr < self.score_thr:
                return replace(request, rest_thr=self.score_thr)
        return replace(request, score_thr=self.score_thr) if request.score_thr is None else request

    def predict(self, image: np.ndarray, request: Request) -> DetDataSample:
        """Answer an accepted request for one image from ``read_image``."""
        inputs, sample = self.prepare(image, request.prompt, request.per_class)
        sample.set_metainfo(dict(score_floor=request.score_thr))
        with self.running():
            [sample] = self.model(inputs[None], [sample], mode='predict')
        sample = self._checked(sample, request.per_class)
        found = sample.pred_instances
        found = found[found.scores.argsort(descending=True, stable=True)]
        found = found[: request.num_kept(found.scores.tolist())]
        if request.calibration:
            found.labels = torch.tensor(request.calibration.labels_in(request.names))[found.labels]
            found.label_names = [request.names[label] for label in found.labels.tolist()]
            sample.set_metainfo(dict(text=request.names))
        sample.pred_instances = found
        return sample

    def reference_answer(self, names: tuple[str, ...], per_class: bool) -> dict:
        """Return the best scores in a fixed test picture, and how two shapes of photo are resized.

        It runs in fp32, which is alike on every machine, and without sinks, which can take every
        box. The precision and the sinks are part of ``fingerprint``.
        """
        if (names, per_class) not in self._references:
            picture = reference_picture()
            inputs, sample = self.prepare(picture, names, per_class)
            sample.set_metainfo(dict(sinks=None))
            with self.running('fp32'):
                [sample] = self.model(inputs[None], [sample], mode='predict')
            scores = self._checked(sample, per_class).pred_instances.scores.tolist()
            strip, _ = self.prepare(picture[:160], names, per_class)  # meets a cap on the long side
            self._references[names, per_class] = dict(
                scores=sorted(scores, reverse=True)[:REFERENCE_BOXES],
                input_shapes=[list(inputs.shape), list(strip.shape)],
            )
        return self._references[names, per_class]

    def compare_sinks(
        self,
        image: np.ndarray,
        names: tuple[str, ...],
        variants: Sequence[dict | None],
        per_class: bool = False,
    ) -> list[DetDataSample]:
        """Answer one image under several sink settings, sharing the work that they have in common.

        Args:
            image: From ``read_image``.
            names: Class names, already checked.
            variants: Each the arguments of a ``SinkPromptTransform``, or None for no sinks.
            per_class: As for a call.

        Returns:
            One sample per variant, on the CPU, with no score threshold.
        """
        if not hasattr(self.model, 'compare_sinks'):
            raise ValueError(f'{self.settings["model"]} cannot take attention sinks')
        settings = [None if v is None else SinkPromptTransform(**v).settings for v in variants]
        with self.running():
            samples = self.model.compare_sinks(*self.prepare(image, names, per_class), settings)
        return [self._checked(sample, per_class) for sample in samples]

    def prepare(
        self, image: np.ndarray, names: tuple[str, ...], per_class: bool = False
    ) -> tuple[torch.Tensor, DetDataSample]:
        """Return the model's (3, H, W) input and its sample, for an image from ``read_image``."""
        self._note_unknown(names)
        item = self.pipeline(dict(img=image, text=names, per_class=per_class, custom_entities=True))
        batch = self.model.data_preprocessor({key: [value] for key, value in item.items()}, False)
        return batch['inputs'][0], batch['data_samples'][0]

    @contextmanager
    def running(self, precision: str | None = None) -> Iterator[None]:
        """Surround a direct call of ``model``: no gradients, and by default its precision."""
        in_bf16 = (precision or self.precision) == 'bf16'
        autocast = torch.autocast(self.device.type, torch.bfloat16, in_bf16)
        with torch.no_grad(), autocast, warnings.catch_warnings():
            # Both are about calls inside mmdet, and users can do nothing about them.
            warnings.filterwarnings('ignore', 'torch.meshgrid|position encoding of key')
            yield

    def _note_unknown(self, names: Sequence[str]) -> None:
        if self._vocabulary is None:
            return
        passed = {*map(plain_name, self._vocabulary), *self._noted}
        if unknown := [name for name in names if plain_name(name) not in passed]:
            self._noted.update(map(plain_name, unknown))
            logger.warning(
                '%s was not trained on %s, and cannot find what it has no name for. It knows %s.',
                self.settings['model'],
                ', '.join(map(repr, unknown)),
                ', '.join(sorted(self._vocabulary)),
            )

    def _checked(self, sample: DetDataSample, per_class: bool) -> DetDataSample:
        detector = type(self.model).__name__
        if 'label_names' not in sample.pred_instances:
            raise ValueError(f'{detector} does not take class names: it is not open-vocabulary')
        if per_class and not sample.get('answered_per_class'):
            raise ValueError(f'{detector} does not support per_class')

        found = sample.pred_instances.cpu()
        found.bboxes, found.scores = found.bboxes.float(), found.scores.float()
        if not (found.scores.isfinite().all() and found.bboxes.isfinite().all()):
            raise ValueError(f'{self.settings["weights"]}: the model gave NaN scores or boxes')
        sample.pred_instances = found
        return sample.cpu()


@contextmanager
def _building(config: Config) -> Iterator[None]:
    """Build in the config's scope, without the notes on progress that mmengine prints."""
    logger = MMLogger.get_current_instance()
    level = logger.level
    logger.setLevel(max(level, logging.WARNING))
    try:
        with DefaultScope.overwrite_default_scope(config.get('default_scope', 'mmdet')):
            yield
    except (KeyError, TypeError) as error:  # an unregistered type, or an unknown argument
        raise ValueError(f'{config.filename}: the config does not build: {error}') from error
    finally:
        logger.setLevel(level)
