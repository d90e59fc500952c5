"""transformers repositories, in a folder or on the hub, wherever mmengine takes a checkpoint.

On the hub, ``hf-hub:OWNER/NAME`` is a repository and ``hf-hub:OWNER/NAME/FILE`` one of its files.
What the hub's cache holds is read without asking the network.
"""

import json
import posixpath
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
from mmengine.runner.checkpoint import CheckpointLoader
from torch import Tensor

from ..compat.checkpoint_pickles import load_from_local
from .grounding_dino import is_transformers_layout
from .loading import state_dict_of
from .safetensors_file import load_from_safetensors

HUB_PREFIX = 'hf-hub:'
_CONFIG = 'config.json'
_INDEX = '.index.json'  # names the shards of the file that it is called after
_WEIGHT_FILES = tuple(
    name + suffix for name in ('model.safetensors', 'pytorch_model.bin') for suffix in ('', _INDEX)
)


def is_repository(location: str) -> bool:
    """Tell a folder or a whole hub repository from a single file."""
    return location.count('/') == 1 if location.startswith(HUB_PREFIX) else Path(location).is_dir()


@CheckpointLoader.register_scheme(HUB_PREFIX)
def load_from_hub(location: str, map_location: Any = None) -> dict:
    """Read a hub repository's weights, or the one file named.

    Raises:
        FileNotFoundError: If they are neither in the hub's cache nor to be had from the hub.
    """
    owner, _, rest = location.removeprefix(HUB_PREFIX).partition('/')
    name, _, file = rest.partition('/')
    if not (owner and name):
        raise ValueError(f'{location}: write {HUB_PREFIX}OWNER/NAME or {HUB_PREFIX}OWNER/NAME/FILE')
    path = _hub_file(f'{owner}/{name}', (file,) if file else _WEIGHT_FILES, with_config=True)
    if not path.name.endswith(_INDEX):
        return _with_settings(_read_file(path, map_location), path)
    folder = ''.join(file.rpartition('/')[:2])
    shards = [_hub_file(f'{owner}/{name}', (folder + shard,)) for shard in _shard_names(path)]
    return _with_settings(_join(shards, map_location), path)


@CheckpointLoader.register_scheme('', force=True)
def load_from_disk(location: str, map_location: Any = None) -> dict:
    """Read a checkpoint file, or the weights in a folder that transformers saved."""
    path = Path(location).expanduser()
    if path.is_dir():
        files = [path / name for name in _WEIGHT_FILES if (path / name).is_file()]
        if not files:
            raise FileNotFoundError(f'{location} holds none of {", ".join(_WEIGHT_FILES)}')
        path = files[0]
    if not path.name.endswith(_INDEX):
        return _with_settings(_read_file(path, map_location), path)
    shards = [path.with_name(shard) for shard in _shard_names(path)]
    return _with_settings(_join(shards, map_location), path)


def split_settings(state: dict[str, Tensor]) -> tuple[dict[str, Tensor], dict]:
    """Return the weights alone, and the ``config.json`` that they were read with, if any."""
    weights = dict(state)
    stored = weights.pop(_CONFIG, None)
    return weights, {} if stored is None else json.loads(bytes(stored.tolist()))


def _with_settings(checkpoint: dict, path: Path) -> dict:
    """Add the ``config.json`` beside Grounding DINO's weights to them, as a tensor of bytes.

    The state dict is all that reaches the model on every route, ``DetInferencer``'s among them.
    """
    config, state = path.with_name(_CONFIG), checkpoint.get('state_dict', checkpoint)
    if not (config.is_file() and is_transformers_layout(state)):
        return checkpoint
    content = config.read_bytes()
    try:
        json.loads(content).keys()
    except (ValueError, AttributeError):
        raise ValueError(f'{config} is damaged: it must hold a JSON object') from None
    state[_CONFIG] = torch.tensor(list(content), dtype=torch.uint8)
    return checkpoint


def _hub_file(repository: str, names: tuple[str, ...], with_config: bool = False) -> Path:
    """Return the first of ``names`` that is in the cache, or else the first that the hub has.

    ``with_config``, a download brings the ``config.json`` beside the file along.
    """
    for name in names:
        if isinstance(cached := huggingface_hub.try_to_load_from_cache(repository, name), str):
            return Path(cached)
    try:
        for name in names:
            # Without a network this fails at once, where a download would retry for long.
            if huggingface_hub.file_exists(repository, name):
                config = posixpath.join(posixpath.dirname(name), _CONFIG)
                if with_config and huggingface_hub.file_exists(repository, config):
                    huggingface_hub.hf_hub_download(repository, config)
                return Path(huggingface_hub.hf_hub_download(repository, name))
        cause = f'the hub has no such repository, or it has no {names[0]}'
    except Exception as error:  # each release of the hub's client has its own HTTP library
        cause = ' '.join(str(error).split()) or type(error).__name__
    raise FileNotFoundError(f'{HUB_PREFIX}{repository} could not be downloaded: {cause}')


def _shard_names(index: Path) -> list[str]:
    try:
        names = sorted(set(json.loads(index.read_bytes())['weight_map'].values()))
        if all(Path(name).name == name for name in names):
            return names
    except (ValueError, KeyError, TypeError, AttributeError):
        pass
    raise ValueError(f"{index} is damaged: its 'weight_map' must name files beside it")


def _read_file(path: Path, map_location: Any) -> dict:
    read = load_from_safetensors if path.suffix == '.safetensors' else load_from_local
    return read(str(path), map_location)


def _join(shards: list[Path], map_location: Any) -> dict:
    states = [state_dict_of(_read_file(shard, map_location), str(shard)) for shard in shards]
    return {'state_dict': {key: value for state in states for key, value in state.items()}}
