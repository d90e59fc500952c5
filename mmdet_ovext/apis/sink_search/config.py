"""A config that is another model with given attention sinks."""

import os
from collections.abc import Sequence
from pathlib import Path

from ...paths import resource_path
from ..model_index import ModelSpec

_TEMPLATE = """\
# Written by `ovext search-sinks`, which replaces it when it runs again: inherit it to change it.
{comments}
_base_ = [{base}]
load_from = {weights}
default_score_thr = {score_thr}

test_pipeline = [
    *(s for s in _base_.test_dataloader.dataset.pipeline if s['type'] != 'SinkPromptTransform'),
    dict(type='SinkPromptTransform', {sinks}),
]
test_dataloader = dict(dataset=dict(pipeline=test_pipeline))
"""


def config_files(spec: ModelSpec) -> list[str]:
    """List a config's file and its bases. mmengine heads the text of each with its path."""
    lines = spec.config.text.splitlines()
    return [spec.config.filename, *(x for x in lines if os.path.isabs(x) and os.path.isfile(x))]


def check_inheritable(spec: ModelSpec) -> None:
    """Raise unless :func:`sink_config` can replace the model's test pipeline."""
    if 'pipeline' not in spec.config.test_dataloader.dataset:
        raise ValueError(
            f'{spec.config.filename}: test_dataloader.dataset wraps other data sets; give a config '
            'with a plain one, whose pipeline can take the sinks'
        )


def sink_config(spec: ModelSpec, sinks: dict | None, comments: Sequence[str]) -> str:
    """Return the text of a config with the model's weights and threshold, for use in any folder.

    Args:
        spec: The model.
        sinks: The settings of ``SinkPromptTransform``, or None for no sinks.
        comments: Lines for its head.
    """
    base, shipped = Path(spec.config.filename).resolve(), resource_path('configs').resolve()
    if base.is_relative_to(shipped):
        inside = _literal(base.relative_to(shipped).as_posix())
        inherited = f"__import__('mmdet_ovext').config_path({inside})"
    else:
        inherited = _literal(str(base))
    weights = os.path.abspath(spec.weights) if os.path.exists(spec.weights) else spec.weights
    settings = sinks or dict(num_sinks=0)
    return _TEMPLATE.format(
        comments='\n'.join(f'# {_escape(line)}' for line in comments),
        base=inherited,
        weights=_literal(weights),
        score_thr=spec.score_thr,
        sinks=', '.join(f'{key}={_literal(value)}' for key, value in settings.items()),
    )


def _literal(value: str | int) -> str:
    return _escape(ascii(value))


def _escape(source: str) -> str:
    """mmengine would fill in ``{{ ... }}`` even inside quotes and comments."""
    return source.replace('{', r'\x7b')
