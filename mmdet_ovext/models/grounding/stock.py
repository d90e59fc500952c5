"""mmdet's unmodified Grounding DINO and GLIP, asked for one class at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from mmdet.models.detectors import GLIP, GroundingDINO
from mmdet.registry import LOOPS
from mmdet.structures import DetDataSample
from mmengine.model import BaseTTAModel, is_model_wrapper
from mmengine.runner import TestLoop, autocast
from torch import Tensor, nn

from ..samples import prompted_names, store_answers
from .glip import SinkGLIP
from .grounding_dino import SinkGroundingDINO
from .prompt_tokens import clean_name, tokenize_names
from .sink_detector import SinkDetector


def is_stock_grounding(model: nn.Module) -> bool:
    """Tell mmdet's own grounding detectors, and others' subclasses of them, from ours."""
    return isinstance(model, GroundingDINO | GLIP) and not isinstance(model, SinkDetector)


def allow_published_keys(model: Any) -> nn.Module:
    """Let a stock grounding detector load the published checkpoints as strictly as ours do."""
    if is_stock_grounding(model):
        ours = SinkGLIP if isinstance(model, GLIP) else SinkGroundingDINO
        model.ignored_checkpoint_keys = ours.ignored_checkpoint_keys
    return model


def predict_stock(model: Any, image: Tensor, sample: DetDataSample) -> None:
    """Add ``pred_instances`` to a sample as our detectors do, using mmdet's own ``predict``.

    Args:
        model: A stock grounding detector.
        image: Preprocessed, (3, height, width). The padding of its batch is cut off.
        sample: Its sample. With ``per_class``, each name gets a prompt of its own.
    """
    names = prompted_names(sample)
    tokenize_names(model.language_model.tokenizer, names)  # a name with no tokens would score NaN
    height, width = sample.get('pad_shape', image.shape[1:])
    asked = sample.new()
    asked.set_metainfo(dict(text=tuple(map(clean_name, names)), batch_input_shape=(height, width)))
    # mmdet's chunks share one pass through the backbone, and each has its own cap on boxes.
    with _test_settings(model, dict(chunked_size=1) if sample.get('per_class') else {}):
        [answered] = model.predict(image[None, :, :height, :width], [asked], rescale=True)

    found = answered.pred_instances
    scale, size = map(found.bboxes.new_tensor, (sample.scale_factor, sample.img_shape[1::-1]))
    found.bboxes = found.bboxes * (scale / size).repeat(2)
    store_answers(sample, [found], names, rescale=True)


@contextmanager
def _test_settings(model: Any, changes: dict) -> Iterator[None]:
    own = model.test_cfg
    model.test_cfg = {**own, **changes}
    try:
        yield
    finally:
        model.test_cfg = own


@LOOPS.register_module()
class PerClassTestLoop(TestLoop):
    """mmengine's ``TestLoop``, in which mmdet's own Grounding DINO and GLIP honour ``per_class``.

    ``ProbingDataset`` sets that field. Any other detector is tested as usual.
    """

    @torch.no_grad()
    def run_iter(self, idx: int, data_batch: dict) -> None:
        runner = self.runner
        model = runner.model.module if is_model_wrapper(runner.model) else runner.model
        if isinstance(model, BaseTTAModel) and is_stock_grounding(model.module):
            raise ValueError(
                "PerClassTestLoop cannot augment mmdet's own detector: for --tta, set model.type "
                "to 'SinkGroundingDINO' or 'SinkGLIP', which add no sinks by themselves"
            )
        if not is_stock_grounding(model):
            super().run_iter(idx, data_batch)
            return
        runner.call_hook('before_test_iter', batch_idx=idx, data_batch=data_batch)
        with autocast(enabled=self.fp16):
            batch = model.data_preprocessor(data_batch, False)
            samples = batch['data_samples']
            for image, sample in zip(batch['inputs'], samples, strict=True):
                predict_stock(model, image, sample)
        self.evaluator.process(data_samples=samples, data_batch=data_batch)
        runner.call_hook('after_test_iter', batch_idx=idx, data_batch=data_batch, outputs=samples)
