"""A detector with its weights, its test pipeline and its precision, for one image at a time."""

import copy
import logging
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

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
from ...models.grounding.stock import allow_published_keys, is_stock_grounding, predict_stock
from ...paths import defined_here
from ...prompts import plain_name
from ..model_index import DEFAULT_MODEL, resolve_model
from .closed_set import answer_names, closed_set_classes
from .devices import keep_in_fp32, usable_device
from .fingerprint import config_digest, files_digest, reference_picture, weights_digest
from .pipeline import build_pipeline, override_sinks
from .request import Request

logger = logging.getLogger(__name__)

REFERENCE_BOXES = 3


class LoadedModel:
    """The base of ``OVInferencer``, which documents the arguments and attributes."""

    def __init__(
        self,
        model: str | os.PathLike = DEFAULT_MODEL,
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
        self.score_thr, self.smallest_object = spec.score_thr, spec.smallest_object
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
                lambda: allow_published_keys(MODELS.build(copy.deepcopy(spec.config.model))),
                state,
                spec.weights,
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

    @cached_property
    def closed_set(self) -> tuple[str, ...] | None:
        """The name of each label of a closed-set detector, or None if it takes class names."""
        if defined_here(type(self.model)) or is_stock_grounding(self.model):
            return None
        with _building(self._config):
            return closed_set_classes(self._config, self.model)

    def identity(self) -> dict:
        """Return what taught tensors depend on. It is an error if the model cannot be taught."""
        if not hasattr(self.model, 'token_features'):
            raise ValueError(
                f'{self.settings["model"]} cannot be taught: that takes a model of the OWL family, '
                f'such as {DEFAULT_MODEL}'
            )
        return dict(self.model.query_settings, weights=self.fingerprint['weights'])

    def reference_answer(self, request: Request) -> dict:
        """Return the best scores in a fixed test picture, and how two shapes of photo are resized.

        It runs in fp32, which is alike on every machine, and without sinks, which can take every
        box. The precision and the sinks are part of ``fingerprint``.
        """
        key = request.prompt, request.per_class, request.extras.get('taught'), request.min_object
        if key not in self._references:
            picture = reference_picture()
            scores = self.run(picture, request, 'fp32', sinks=None).pred_instances.scores
            shapes = [picture, picture[:160]]  # the second meets a cap on the long side
            self._references[key] = dict(
                scores=sorted(scores.tolist(), reverse=True)[:REFERENCE_BOXES],
                input_shapes=[list(self.prepare(x, request.prompt)[0].shape) for x in shapes],
                queries=getattr(self.model, 'query_settings', {}),  # may not show in one picture
                tile_side=request.min_object and request.min_object / self.smallest_object,
            )
        return self._references[key]

    def run(
        self, image: np.ndarray, request: Request, precision: str | None = None, **fields: Any
    ) -> DetDataSample:
        """Return all that the detector answers to a request's prompt. ``fields`` are metainfo."""
        return self._checked(self._predict(image, request, precision, **fields), request.per_class)

    def probe(self, image: np.ndarray, names: tuple[str, ...]) -> DetDataSample:
        """Answer a benchmark's prompts: each name alone, or a closed-set detector's boxes of it."""
        sample = self._predict(image, Request(names, per_class=True))
        if self.closed_set is None or 'label_names' in sample.pred_instances:
            return self._checked(sample, per_class=True)
        found = sample.pred_instances
        sample.pred_instances = answer_names(found, self.closed_set, names, self._config)
        return self._checked(sample, per_class=False)

    def _predict(
        self, image: np.ndarray, request: Request, precision: str | None = None, **fields: Any
    ) -> DetDataSample:
        inputs, sample = self.prepare(image, request.prompt, request.per_class)
        sample.set_metainfo(request.sample_fields | fields)
        with self.running(precision):
            if is_stock_grounding(self.model):
                predict_stock(self.model, inputs, sample)
            else:
                [sample] = self.model(inputs[None], [sample], mode='predict')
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
        self.note_unknown(names)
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

    def note_unknown(self, names: Iterable[str]) -> None:
        """Warn, once for each, of the names that a closed vocabulary lacks."""
        if self._vocabulary is None:
            return
        passed = {*map(plain_name, self._vocabulary), *self._noted}
        if unknown := [name for name in names if plain_name(name) not in passed]:
            self._noted.update(map(plain_name, unknown))
            logger.warning(
                '%s was not trained on %s, and cannot find what it has no name for. It knows %s.',
                self.settings['model'],
                ', '.join(map(repr, unknown[:20]))
                + (f' or {len(unknown) - 20} more' if unknown[20:] else ''),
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
