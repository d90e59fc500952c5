"""Turn a model name or a config path into a config, weights and a default score threshold."""

import os
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import yaml
from mmengine.config import Config
from mmengine.runner.checkpoint import CheckpointLoader
from torch import Tensor

from ..checkpoints import read_state_dict
from ..checkpoints.provenance import trained_classes
from ..checkpoints.repository import HUB_PREFIX, is_repository
from ..paths import resource_path

DEFAULT_MODEL = 'owlvit-b32'
MMDET_PREFIX = 'mmdet::'
DEFAULT_SCORE_THR = 0.3  # mmdet's own
DEFAULT_SMALLEST_OBJECT = 0.05  # 40 pixels in the usual input of 800


@dataclass(frozen=True)
class ModelSpec:
    """What is needed to run one model.

    Attributes:
        config: The parsed config.
        weights: A checkpoint file or URL, or a transformers repository.
        score_thr: The score that a box must exceed by default.
        smallest_object: The least size that it finds well, as a fraction of the picture's.
    """

    config: Config
    weights: str
    score_thr: float
    smallest_object: float

    def read_weights(self) -> dict[str, Tensor]:
        """Read the weights, after downloading them if need be. Do so before building the model.

        Raises:
            FileNotFoundError: If they cannot be had. The message names the alternatives.
        """
        try:
            return read_state_dict(self.weights)
        except FileNotFoundError as error:
            if not is_remote(self.weights):
                raise
            shipped = [
                name for name, entry in read_index().items() if not is_remote(entry['Weights'])
            ]
            raise FileNotFoundError(
                f'{str(error).rstrip(".")}. Give a local copy with --weights, or choose a model '
                f'that ships with mmdet_ovext: --model {" or ".join(shipped)}'
            ) from None

    def vocabulary(self) -> set[str] | None:
        """Return the only names that the model knows, if its config says that there are such."""
        if self.config.get('open_vocabulary', True):
            return None
        return (
            trained_classes(CheckpointLoader.load_checkpoint(self.weights, 'cpu').get('meta', {}))
            or None
        )


def resolve_model(model: str | os.PathLike, weights: str | os.PathLike | None = None) -> ModelSpec:
    """Look a model up in ``model-index.yml``, by name or by config file, or read any other config.

    ``mmdet::PATH`` is one of the configs that are installed with mmdet, as in a ``_base_``.
    The weights are ``weights`` if given, else the index's, else the config's ``load_from``. The
    score threshold is the index's, else the config's ``default_score_thr``.

    Raises:
        ValueError: If the name is unknown, the config does not load, or there are no weights.
        FileNotFoundError: If the config or the weights file does not exist.
    """
    root, entries = resource_path('model-index.yml').parent, read_index()
    by_config = {(root / entry['Config']).resolve(): entry for entry in entries.values()}

    config_file = root / entries[model]['Config'] if model in entries else Path(model)
    if str(model).startswith(MMDET_PREFIX):
        config_file = Path(
            str(files('mmdet')), '.mim/configs', str(model).removeprefix(MMDET_PREFIX)
        )
    if config_file.suffix != '.py':
        raise ValueError(
            f'unknown model {str(model)!r}: give one of {", ".join(entries)}, or a .py config'
        )
    config = read_config(config_file)
    entry = entries.get(str(model)) or by_config.get(config_file.resolve())

    if weights is None and entry:
        weights = entry['Weights'] if is_remote(entry['Weights']) else root / entry['Weights']
    elif weights is None:
        weights = config.get('load_from')
    if not weights:
        raise ValueError(f'{model} has no weights: give weights (--weights) or set its load_from')
    if not is_remote(str(weights)) and not os.path.exists(weights):
        raise FileNotFoundError(
            f'{weights}: no such weights file or folder (a hub repository is written '
            f'{HUB_PREFIX}OWNER/NAME)'
        )
    if 'repository' in config.model and is_repository(str(weights)):
        config.model.repository = str(weights)  # the architecture and processor that go with them

    own_thr = config.get('default_score_thr', DEFAULT_SCORE_THR)
    score_thr = entry['Metadata']['Score Threshold'] if entry else own_thr
    if not isinstance(score_thr, int | float) or not 0 <= score_thr <= 1:
        raise ValueError(f'{model}: default_score_thr must be between 0 and 1, got {score_thr!r}')
    smallest = config.get('smallest_object', DEFAULT_SMALLEST_OBJECT)
    if not isinstance(smallest, int | float) or not 0 < smallest <= 0.25:
        raise ValueError(
            f'{model}: smallest_object must be above 0 and at most 0.25, got {smallest!r}'
        )
    return ModelSpec(config, str(weights), score_thr, smallest)


def read_index() -> dict[str, dict]:
    """Return the entries of ``model-index.yml`` by name."""
    models = yaml.safe_load(resource_path('model-index.yml').read_bytes())['Models']
    return {entry['Name']: entry for entry in models}


def is_remote(location: str) -> bool:
    """Tell a URL or a place on the hub from a path."""
    return '://' in location or location.startswith(HUB_PREFIX)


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
