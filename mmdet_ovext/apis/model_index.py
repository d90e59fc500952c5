"""Turn a model name or a config path into a config, weights and a default score threshold."""

import os
from dataclasses import dataclass
from pathlib import Path

import yaml
from mmengine.config import Config

from ..paths import resource_path

DEFAULT_SCORE_THR = 0.3  # for a config that the index does not list; mmdet's own default


@dataclass(frozen=True)
class ModelSpec:
    """What is needed to run one model.

    Attributes:
        config: The parsed config.
        weights: A checkpoint file or URL.
        score_thr: The score that a box must exceed by default.
    """

    config: Config
    weights: str
    score_thr: float


def resolve_model(model: str | os.PathLike, weights: str | os.PathLike | None = None) -> ModelSpec:
    """Look a model up in ``model-index.yml``, by name or by config file, or read any other config.

    The weights are ``weights`` if given, else the index's, else the config's ``load_from``.

    Raises:
        ValueError: If the name is unknown, the config does not load, or there are no weights.
        FileNotFoundError: If the config or the weights file does not exist.
    """
    index_file = resource_path('model-index.yml')
    root = index_file.parent
    entries = {entry['Name']: entry for entry in yaml.safe_load(index_file.read_bytes())['Models']}
    by_config = {(root / entry['Config']).resolve(): entry for entry in entries.values()}

    config_file = root / entries[model]['Config'] if model in entries else Path(model)
    if config_file.suffix != '.py':
        raise ValueError(
            f'unknown model {str(model)!r}: give one of {", ".join(entries)}, or a .py config'
        )
    config = read_config(config_file)
    entry = entries.get(model) or by_config.get(config_file.resolve())

    if weights is None and entry:
        weights = entry['Weights'] if _is_url(entry['Weights']) else root / entry['Weights']
    elif weights is None:
        weights = config.get('load_from')
    if not weights:
        raise ValueError(f'{model} has no weights: give weights (--weights) or set its load_from')
    if not _is_url(str(weights)) and not os.path.isfile(weights):
        raise FileNotFoundError(f'{weights}: no such weights file')

    score_thr = entry['Metadata']['Score Threshold'] if entry else DEFAULT_SCORE_THR
    return ModelSpec(config, str(weights), score_thr)


def _is_url(location: str) -> bool:
    return '://' in location


def read_config(path: Path) -> Config:
    if not path.is_file():
        raise FileNotFoundError(f'{path}: no such config file')
    try:
        config = Config.fromfile(path)
    except Exception as error:  # a config is Python, so anything may be raised
        raise ValueError(f'{path}: the config does not load: {error}') from error
    for key in ('model', 'test_dataloader'):
        if not config.get(key):
            raise ValueError(f'{path}: the config has no {key}')
    return config
