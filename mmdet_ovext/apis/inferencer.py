"""Class names and photos in, named boxes out."""

import copy
import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from mmcv.transforms import Compose
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine.config import Config
from mmengine.device import get_device
from mmengine.logging import MMLogger
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import DefaultScope

from ..checkpoints import load_weights
from ..datasets.transforms.sink_prompt import SinkPromptTransform
from ..prompts import class_names
from .images import ImageSource, list_images, read_image
from .model_index import resolve_model

PRECISIONS = ('fp32', 'bf16')


class OVInferencer:
    """Run an open-vocabulary detector on photos, through its config's own test pipeline.

    Args:
        model: A name from ``model-index.yml``, or the path of a config.
        weights: A checkpoint file or URL. By default the named model's, or else the config's
            ``load_from``; having none is an error.
        device: A torch device. By default a GPU if there is one.
        precision: ``'fp32'``, or ``'bf16'`` on a device that has bf16 instructions. Scores and
            boxes are fp32 either way.
        sinks: The number of attention sinks. Like the next two, it overrides the pipeline's
            ``SinkPromptTransform``, and is an error for a model without one.
        sink_init: ``'random'``, ``'mean'`` or ``'brackets'``.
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
        self.device = _usable_device(device)
        self.precision = precision
        _check_precision(precision, self.device)
        spec = resolve_model(model, weights)
        self.score_thr = spec.score_thr

        steps = _test_pipeline(spec.config)
        _override_sinks(steps, num_sinks=sinks, init=sink_init, discard=sink_discard)
        scope = spec.config.get('default_scope', 'mmdet')
        with DefaultScope.overwrite_default_scope(scope), _only_warnings():
            self.pipeline = Compose(steps)
            detector = MODELS.build(spec.config.model)
            load_weights(detector, spec.weights)
        self.model = revert_sync_batchnorm(detector).to(self.device).eval()
        self.settings = dict(
            model=str(model),
            weights=spec.weights,
            precision=precision,
            sinks=_sink_settings(self.pipeline),
        )

    def __call__(
        self,
        images: ImageSource | Iterable[ImageSource],
        classes: str | Iterable[str],
        per_class: bool = False,
        score_thr: float | None = None,
    ) -> list[DetDataSample]:
        """Look for the same classes in every image.

        Args:
            images: One or many of: a file, a folder (searched at any depth), a PIL image, or an
                array in **BGR** order, as in mmdet and OpenCV.
            classes: Class names. A plain string is one class.
            per_class: Ask for each class in a prompt of its own, with its own cap on boxes.
            score_thr: Keep boxes that score above this. By default ``self.score_thr``.

        Returns:
            One sample per image, on the CPU. Its ``pred_instances`` has ``bboxes`` (xyxy, in
            pixels of the upright photo), ``scores``, ``labels`` (indices into ``classes``) and
            ``label_names``, best first. Its ``img_path`` is None unless it came from a file.

        Raises:
            ValueError: If a class name, the threshold or an image is unusable.
            FileNotFoundError: If a path does not exist.
        """
        names = class_names(classes)
        check_score_thr(score_thr)
        return [
            self.predict(
                read_image(source),
                names,
                per_class=per_class,
                score_thr=score_thr,
                img_path=os.fspath(source) if isinstance(source, str | os.PathLike) else None,
            )
            for source in list_images(images)
        ]

    @torch.no_grad()
    def predict(
        self,
        image: np.ndarray,
        names: tuple[str, ...],
        *,
        per_class: bool = False,
        score_thr: float | None = None,
        img_path: str | None = None,
    ) -> DetDataSample:
        """Do the work of a call for one image from ``read_image`` and names already checked."""
        item = self.pipeline(
            dict(img=image, img_id=0, text=names, per_class=per_class, custom_entities=True)
        )
        item['data_samples'].set_metainfo(dict(img_path=img_path))
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == 'bf16'):
            [sample] = self.model.test_step({key: [value] for key, value in item.items()})

        detector = type(self.model).__name__
        if 'label_names' not in sample.pred_instances:
            raise ValueError(f'{detector} does not take class names: it is not open-vocabulary')
        if per_class and not sample.get('answered_per_class'):
            raise ValueError(f'{detector} does not support per_class')

        found = sample.pred_instances.cpu()
        found.bboxes, found.scores = found.bboxes.float(), found.scores.float()
        if not (found.scores.isfinite().all() and found.bboxes.isfinite().all()):
            raise ValueError(f'{self.settings["weights"]}: the model gave NaN scores or boxes')
        threshold = self.score_thr if score_thr is None else score_thr
        sample.pred_instances = found[found.scores > threshold]
        return sample.cpu()


def check_score_thr(score_thr: float | None) -> None:
    """Refuse a threshold that is not a fraction, such as a percentage or NaN."""
    if score_thr is not None and not 0 <= score_thr <= 1:
        raise ValueError(f'the score threshold must be between 0 and 1, got {score_thr}')


@contextmanager
def _only_warnings() -> Iterator[None]:
    """Hold back mmengine's notes on progress, which it prints on stdout."""
    logger = MMLogger.get_current_instance()
    level = logger.level
    logger.setLevel(max(level, logging.WARNING))
    try:
        yield
    finally:
        logger.setLevel(level)


def _usable_device(device: str | torch.device | None) -> torch.device:
    try:
        return torch.empty(0, device=get_device() if device is None else device).device
    except (AssertionError, RuntimeError) as error:  # a CPU build of torch asserts
        raise ValueError(f'device {device!r} cannot be used: {error}') from error


def _has_bf16(device: torch.device) -> bool:
    if device.type == 'cuda':
        return torch.cuda.get_device_capability(device)[0] >= 8
    if device.type != 'cpu':
        return False
    if not hasattr(torch.cpu, 'get_capabilities'):
        # Older torch has only oneDNN's probe, which also accepts AVX-512 without bf16.
        return torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return any(torch.cpu.get_capabilities().get(key) for key in ('avx512_bf16', 'amx_bf16', 'bf16'))


def _check_precision(precision: str, device: torch.device) -> None:
    if precision not in PRECISIONS:
        raise ValueError(f'precision must be one of {PRECISIONS}, got {precision!r}')
    if precision == 'bf16' and not _has_bf16(device):
        raise ValueError(
            f'this {device.type.upper()} device has no bf16 instructions, so bf16 would be '
            'slower than fp32: use fp32'
        )


def _kind(step: dict) -> str:
    """Return a transform's class name, whether its config gives a scope or the class itself."""
    return getattr(step['type'], '__name__', step['type']).rpartition('.')[2]


def _test_pipeline(config: Config) -> list[dict]:
    """Return the config's test pipeline, made to take decoded pixels, a prompt and no labels."""
    dataset = config.test_dataloader.dataset
    while 'dataset' in dataset or 'datasets' in dataset:  # a wrapper, such as ConcatDataset
        dataset = dataset['dataset'] if 'dataset' in dataset else dataset['datasets'][0]
    steps = copy.deepcopy(dataset.get('pipeline', []))
    steps = [step for step in steps if _kind(step) != 'LoadAnnotations']
    kinds = [_kind(step) for step in steps]
    if kinds[:1] != ['LoadImageFromFile'] or 'PackDetInputs' not in kinds:
        raise ValueError(
            f'{config.filename}: the pipeline of test_dataloader.dataset must start with '
            'LoadImageFromFile and hold PackDetInputs'
        )
    steps[0]['type'] = 'LoadImageFromNDArray'
    needed = ('img_id', 'ori_shape', 'img_shape', 'scale_factor')
    prompt = ('text', 'per_class', 'custom_entities')
    pack = steps[kinds.index('PackDetInputs')]
    pack['meta_keys'] = (*pack.get('meta_keys', ()), *needed, *prompt)
    return steps


def _override_sinks(steps: list[dict], **options: Any) -> None:
    """Write the options that are set into the pipeline's sink step."""
    given = {key: value for key, value in options.items() if value is not None}
    sink_steps = [step for step in steps if _kind(step) == 'SinkPromptTransform']
    if given and not sink_steps:
        raise ValueError(
            'sink settings were given, but this model has no attention sinks: its test pipeline '
            'has no SinkPromptTransform'
        )
    for step in sink_steps:
        step.update(given)


def _sink_settings(pipeline: Compose) -> dict | None:
    return next((step.settings for step in pipeline if isinstance(step, SinkPromptTransform)), None)
