"""Strict loading: weights that do not fit a model are an error, where mmengine only warns."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmengine.model import BaseTTAModel, is_model_wrapper
from mmengine.runner.checkpoint import CheckpointLoader, load_state_dict
from torch import Tensor, nn

from .provenance import SIGNATURE, with_known_signatures

_KEYS_SHOWN = 5


class StrictLoading:
    """A mixin for a model that refuses weights that do not fit, whoever loads them.

    It serves the routes that know no ``StrictLoadHook``, such as mmdet's ``DetInferencer``.
    """

    def _load_from_state_dict(self: Any, state_dict: dict, prefix: str, *args: Any) -> None:
        # torch and mmengine pass a copy, from which they fill the submodules afterwards.
        keys = [key for key in state_dict if key.startswith(prefix)]
        offered = {key.removeprefix(prefix): state_dict.pop(key) for key in keys}
        fitted = fit_state_dict(self, offered, 'the checkpoint')
        state_dict.update({prefix + key: value for key, value in fitted.items()})
        super()._load_from_state_dict(state_dict, prefix, *args)  # type: ignore[misc]


def load_weights(model: nn.Module, path: str | Path) -> None:
    """Load a file, URL or transformers repository into ``model``, running no code from it.

    :func:`fit_state_dict` says what fits. After an error the model is unchanged.

    Raises:
        FileNotFoundError: If there is no such file.
        ValueError: If the file is damaged or unsafe, or its keys or shapes are not the model's.
    """
    load_state_dict(model, fit_state_dict(model, read_state_dict(path), str(path)))


def read_state_dict(path: str | Path, under: Sequence[str] = ()) -> dict[str, Tensor]:
    """Return :func:`state_dict_of` a checkpoint file or URL, on the CPU."""
    return state_dict_of(CheckpointLoader.load_checkpoint(str(path), 'cpu'), str(path), under)


def state_dict_of(checkpoint: dict, source: str, under: Sequence[str] = ()) -> dict[str, Tensor]:
    """Return the weights in a checkpoint or bare state dict, without DDP's ``module.`` prefix.

    They are the first of the entries ``under`` that it has, or else its ``state_dict``.
    """
    entries = (checkpoint[key] for key in (*under, 'state_dict') if key in checkpoint)
    stored = next(entries, checkpoint)
    if not isinstance(stored, dict) or not stored:
        raise ValueError(f'{source} holds no weights')
    for key, value in stored.items():
        if not isinstance(key, str) or not isinstance(value, Tensor):
            raise ValueError(f'{source} holds no state dict: {key!r} is not a named tensor')
    return {key.removeprefix('module.'): value for key, value in stored.items()}


def fit_state_dict(
    model: nn.Module, state: dict[str, Tensor], source: str, skip_keys: Sequence[str] = ()
) -> dict[str, Tensor]:
    """Check ``state`` against ``model``, and return it with exactly the model's keys.

    A model may have ``rename_checkpoint(state)``, to convert other people's layouts, and
    ``ignored_checkpoint_keys``: regexes, matched from the start, for keys that may be extra,
    missing or of another shape.

    Args:
        model: The model, which is left unchanged.
        state: The weights on offer.
        source: Their file, for the error message.
        skip_keys: Regexes for keys that keep the model's own values, whatever ``state`` holds.
    """
    while is_model_wrapper(model) or isinstance(model, BaseTTAModel):
        model = model.get_submodule('module')
    if convert := getattr(model, 'rename_checkpoint', None):
        try:
            state = convert(state)
        except ValueError as error:
            raise ValueError(f'{source} does not fit {type(model).__name__}: {error}') from None
    state, own = with_known_signatures(state), model.state_dict()
    ignored = getattr(model, 'ignored_checkpoint_keys', ())
    offered = {
        key: value
        for key, value in state.items()
        if not _matches(key, skip_keys)
        and not (key in own and value.shape != own[key].shape and _matches(key, ignored))
    }
    strict = [key for key in {**own, **offered} if is_required(model, key)]
    faults = {
        'missing': [key for key in strict if key not in offered and not _matches(key, skip_keys)],
        'unexpected': [key for key in strict if key not in own],
        'of the wrong shape': [
            f'{key} is {tuple(value.shape)}, not {tuple(own[key].shape)}'
            for key, value in offered.items()
            if key in own and value.shape != own[key].shape
        ],
    }
    if any(faults.values()):
        causes = '; '.join(describe_keys(fault, keys) for fault, keys in faults.items() if keys)
        raise ValueError(f'{source} does not fit {type(model).__name__}: {causes}')
    # `own` also carries the model's layer versions, so no layer converts keys that already fit.
    own.update({key: value for key, value in offered.items() if key in own})
    return own


def is_required(model: nn.Module, key: str) -> bool:
    """Tell whether a checkpoint and the model must agree on having this key."""
    ignored = getattr(model, 'ignored_checkpoint_keys', ())
    return not _matches(key, [*ignored, r'.*num_batches_tracked', f'.*{SIGNATURE}$'])


def _matches(key: str, patterns: Sequence[str]) -> bool:
    return any(re.match(pattern, key) for pattern in patterns)


def describe_keys(fault: str, keys: list[str]) -> str:
    """Say how many keys have a fault, and name the first few."""
    shown = ', '.join(keys[:_KEYS_SHOWN]) + (', ...' if len(keys) > _KEYS_SHOWN else '')
    return f'{len(keys)} {"key" if len(keys) == 1 else "keys"} {fault} ({shown})'
