"""``.safetensors`` weights: read as a checkpoint, and written for release."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from mmengine.runner.checkpoint import CheckpointLoader
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from ..storage import atomic_write, check_outputs, check_version
from .loading import state_dict_of
from .provenance import TRAINED_CLASSES, trained_classes

_VERSION_KEY, _VERSION = 'mmdet_ovext_format_version', 1
_META_KEY = 'mmdet_ovext_meta'


def load_from_safetensors(filename: str, map_location: Any = None) -> dict:
    """Read a file of tensors, onto the CPU, in the form of a checkpoint."""
    path = Path(filename).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f'{filename}: no such checkpoint file')
    try:
        # Not mapped: a model may keep these tensors, and the file may be overwritten.
        with safe_open(path, framework='pt', backend='pread') as file:
            metadata = file.metadata() or {}
            version = metadata.get(_VERSION_KEY, '1')  # others' files have none
            check_version(filename, int(version) if version.isdecimal() else version, _VERSION)
            keys = file.keys()
            meta = json.loads(metadata.get(_META_KEY, '{}'))
            return {'meta': meta, 'state_dict': {k: file.get_tensor(k) for k in keys}}
    except SafetensorError as error:
        raise ValueError(f'{filename} is damaged or is not a safetensors file: {error}') from None


def write_tensors(path: Path, tensors: Mapping[str, Tensor], meta: dict | None = None) -> None:
    """Write a ``.safetensors`` file of our format. No two tensors may share memory."""
    metadata = {_VERSION_KEY: str(_VERSION), **({_META_KEY: json.dumps(meta)} if meta else {})}
    with atomic_write(path) as file:
        file.write(save({key: value.contiguous() for key, value in tensors.items()}, metadata))


def publish_weights(checkpoint: str | Path, out: str | Path) -> None:
    """Write a checkpoint's weights, in fp16, and the names of the classes they were trained on.

    After ``EMAHook``, the weights are the averaged ones.

    Raises:
        ValueError: If ``out`` is the input, someone else's file or no ``.safetensors`` path, or a
            weight is not finite in fp16.
    """
    out = Path(out)
    if out.suffix != '.safetensors':
        raise ValueError(f'{out}: the name must end in .safetensors')
    check_outputs({out: _VERSION_KEY.encode()}, [checkpoint])
    stored = CheckpointLoader.load_checkpoint(str(checkpoint), 'cpu')
    state = state_dict_of(stored, str(checkpoint))
    tensors = {}
    for key, tensor in state.items():
        dtype = torch.float16 if tensor.is_floating_point() else tensor.dtype
        tensors[key] = tensor.to(dtype, copy=True)  # a copy unties shared weights
        if not tensors[key].isfinite().all():
            raise ValueError(f'{checkpoint}: {key} is NaN, infinite or too large for fp16')
    write_tensors(out, tensors, _class_names(stored.get('meta', {})))


def _class_names(meta: dict) -> dict:
    """Return the part of a checkpoint's meta that names classes. The rest holds paths."""
    known = meta.get('dataset_meta') or {}
    names = {key: known[key] for key in ('classes', 'base_classes') if key in known}
    published: dict = {'dataset_meta': names} if names else {}
    if (trained := trained_classes(meta)) != trained_classes(published):
        published[TRAINED_CLASSES] = sorted(trained)
    return published
