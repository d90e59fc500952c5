"""The transform that asks a detector for attention sinks."""

import reprlib
from typing import Any

from mmcv.transforms import BaseTransform
from mmdet.registry import TRANSFORMS
from mmdet.structures import DetDataSample

INITS = ('random', 'mean', 'brackets', 'dots')
TEXT_PREFIX, MAX_TEXT_LENGTH = 'text:', 200
DISCARD_RULES = ('argmax', 'pair', 'joint')


class SinkDataSample(DetDataSample):
    """A sample that accepts predictions only from a detector that used its sinks.

    Metainfo ``sinks`` holds the settings of :class:`SinkPromptTransform` as a dict. A detector
    that honours them sets metainfo ``answered_with_sinks=True`` before it stores
    ``pred_instances``. Every mmdet detector ends with that store, so none can ignore sinks quietly.
    """

    def set_field(self, value: Any, name: str, *args: Any, **kwargs: Any) -> None:
        if name == 'pred_instances' and 'sinks' in self and 'answered_with_sinks' not in self:
            raise ValueError(
                'the pipeline has a SinkPromptTransform, but this detector ignores attention '
                "sinks: remove the transform, or set model.type to 'SinkGroundingDINO' or "
                "'SinkGLIP'"
            )
        super().set_field(value, name, *args, **kwargs)


@TRANSFORMS.register_module()
class SinkPromptTransform(BaseTransform):
    """Add attention sinks (Ruis et al., ICLR 2026) to every prompt of a test pipeline.

    It goes last, **after** ``PackDetInputs``, so the settings do not depend on ``meta_keys``.
    The class names in ``text`` stay as they are: the detector makes the sinks from its own weights.

    Args:
        num_sinks: Sinks per prompt. With 0 the transform does nothing.
        init: ``'mean'`` of the word embeddings, ``'random'`` vectors, or ``'brackets'``, the four
            tokens of ``[()]``. ``'text:STRING'`` makes each sink the tokens of any string.
            ``'dots'`` is a control: only the dots that would follow the sinks.
        discard: How sinks leave the result. ``'argmax'`` drops each query whose best label is a
            sink, ``'pair'`` only the sink labels, and ``'joint'`` ranks sinks with the classes and
            drops them after the cap on boxes.
        seed: Seed of the ``'random'`` vectors.
    """

    def __init__(
        self, num_sinks: int = 24, init: str = 'mean', discard: str = 'argmax', seed: int = 0
    ) -> None:
        for key, number in (('num_sinks', num_sinks), ('seed', seed)):
            if type(number) is not int or number < 0:
                raise ValueError(f'{key} must be a whole number, 0 or more, got {number!r}')
        _check_init(init)
        if discard not in DISCARD_RULES:
            raise ValueError(f'sink discard must be one of {DISCARD_RULES}, got {discard!r}')
        self.settings = dict(num_sinks=num_sinks, init=init, discard=discard, seed=seed)

    def transform(self, results: dict) -> dict:
        if 'data_samples' not in results:
            raise ValueError(
                'SinkPromptTransform must come after PackDetInputs: make it the last step of '
                'the pipeline'
            )
        if not self.settings['num_sinks']:
            return results
        sample = SinkDataSample()
        sample.update(results['data_samples'])
        sample.set_metainfo(dict(sinks=self.settings))
        return {**results, 'data_samples': sample}

    def __repr__(self) -> str:
        arguments = ', '.join(f'{key}={value!r}' for key, value in self.settings.items())
        return f'{type(self).__name__}({arguments})'


def _check_init(init: Any) -> None:
    """A string needs its prefix, so that a misspelt name is never taken for one."""
    if init in INITS:
        return
    if not (isinstance(init, str) and init.startswith(TEXT_PREFIX)):
        raise ValueError(f"sink init must be one of {INITS} or '{TEXT_PREFIX}STRING', got {init!r}")
    text = init.removeprefix(TEXT_PREFIX)
    if not (text.strip() and text.isprintable() and len(text) <= MAX_TEXT_LENGTH):
        raise ValueError(
            f'sink init needs 1 to {MAX_TEXT_LENGTH} printable characters after {TEXT_PREFIX!r}, '
            f'got {reprlib.repr(init)}'
        )
