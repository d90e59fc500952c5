"""Class names and photos in, named boxes out."""

import copy
import logging
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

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
from ...formats.calibration import Calibration, read_calibration
from ...media.footage import check_stride, list_sources, progress_bar, read_frames
from ...media.images import ImageSource
from ...media.video import Frame
from ...prompts import Classes, class_names
from ..model_index import resolve_model
from .devices import keep_in_fp32, usable_device
from .fingerprint import config_digest, weights_digest
from .pipeline import build_pipeline, override_sinks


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
        self._config_digest = config_digest(spec.config)

        with _building(spec.config):
            self.pipeline = build_pipeline(spec.config)
            sink_settings = override_sinks(
                self.pipeline, num_sinks=sinks, init=sink_init, discard=sink_discard
            )
            state = spec.read_weights()  # first, so that weights out of reach fail quickly
            detector = build_with_weights(  # mmdet's detectors write to their config
                lambda: MODELS.build(copy.deepcopy(spec.config.model)), state, spec.weights
            )
        self.model = revert_sync_batchnorm(detector).to(self.device).eval()
        if precision == 'bf16' and hasattr(self.model, 'bbox_head'):
            keep_in_fp32(self.model.bbox_head, self.device)
        self.settings: dict = dict(
            model=str(model), weights=spec.weights, precision=precision, sinks=sink_settings
        )

    @cached_property
    def fingerprint(self) -> dict:
        """What the answers depend on, as JSON values that do not change when files move.

        ``config`` and ``weights`` are hashes of content. ``sinks`` is None if there are none.
        """
        sinks = self.settings['sinks']
        return dict(
            config=self._config_digest,
            weights=weights_digest(self.model),
            precision=self.precision,
            sinks=sinks if sinks and sinks['num_sinks'] else None,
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
        samples = self.stream(
            images,
            classes,
            per_class,
            score_thr,
            calibration=calibration,
            frame_stride=frame_stride,
        )
        countable = isinstance(images, ImageSource | Sequence)  # others may run only once
        results = []
        with progress_bar(list_sources(images if countable else ()), frame_stride, delay=2) as bar:
            for sample in samples:
                results.append(sample)
                bar.update()
        return results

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
        names = class_names(classes)
        calibrated = check_threshold(names, per_class, score_thr, calibration)
        check_stride(frame_stride)
        threshold = self.threshold(score_thr, calibrated)

        def answer(source: ImageSource, frame: Frame) -> DetDataSample:
            sample = self.predict(
                frame.image,
                names,
                per_class=per_class,
                score_thr=threshold,
                img_path=os.fspath(source) if isinstance(source, str | os.PathLike) else None,
                calibration=calibrated,
            )
            sample.set_metainfo(frame.place)
            return sample

        sources = list_sources(images)
        return (answer(x, frame) for x in sources for frame in read_frames(x, frame_stride))

    def threshold(self, score_thr: float | None, calibration: Calibration | None = None) -> float:
        """Return the threshold in force, having checked that a calibration is this model's."""
        if calibration:
            calibration.check_model(self.fingerprint)
            return calibration.score_thr
        return self.score_thr if score_thr is None else score_thr

    def predict(
        self,
        image: np.ndarray,
        names: tuple[str, ...],
        *,
        per_class: bool = False,
        score_thr: float | None = None,
        img_path: str | None = None,
        calibration: Calibration | None = None,
    ) -> DetDataSample:
        """Do the work of a call for one image from ``read_image``, with arguments already checked.

        Scores can depend on the order of the names, so a calibration's own list is asked for.
        """
        inputs, sample = self.prepare(
            image, calibration.classes if calibration else names, per_class
        )
        threshold = self.threshold(score_thr, calibration)
        # A detector may skip work on boxes under the floor, which can change the last bit of a
        # score. A calibrated threshold is itself a score, so it gets none.
        sample.set_metainfo(dict(img_path=img_path, score_floor=0 if calibration else threshold))
        with self.running():
            [sample] = self.model(inputs[None], [sample], mode='predict')
        sample = self._checked(sample, per_class)
        found = sample.pred_instances
        found = found[found.scores > threshold]
        if calibration:
            found.labels = torch.tensor(calibration.labels_in(names))[found.labels]
            found.label_names = [names[label] for label in found.labels.tolist()]
            sample.set_metainfo(dict(text=names))
        sample.pred_instances = found
        return sample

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
        item = self.pipeline(dict(img=image, text=names, per_class=per_class, custom_entities=True))
        batch = self.model.data_preprocessor({key: [value] for key, value in item.items()}, False)
        return batch['inputs'][0], batch['data_samples'][0]

    @contextmanager
    def running(self) -> Iterator[None]:
        """Surround a direct call of ``model``: no gradients, and the chosen precision."""
        autocast = torch.autocast(self.device.type, torch.bfloat16, self.precision == 'bf16')
        with torch.no_grad(), autocast, warnings.catch_warnings():
            # Both are about calls inside mmdet, and users can do nothing about them.
            warnings.filterwarnings('ignore', 'torch.meshgrid|position encoding of key')
            yield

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


def check_threshold(
    names: Sequence[str], per_class: bool, score_thr: float | None, calibration: FilePath | None
) -> Calibration | None:
    """Check all that needs no model about a threshold or a calibration, and return the latter."""
    if score_thr is not None and not 0 <= score_thr <= 1:  # a percentage, say, or NaN
        raise ValueError(f'the score threshold must be between 0 and 1, got {score_thr}')
    if calibration is None:
        return None
    if score_thr is not None:
        raise ValueError('give a score threshold or a calibration, not both')
    calibrated = read_calibration(calibration)
    calibrated.check_prompt(names, per_class)
    return calibrated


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
