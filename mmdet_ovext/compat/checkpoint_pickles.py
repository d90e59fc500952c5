"""mmengine's checkpoints are pickles: torch 2.6+ refuses them, and older torch runs code in them.

torch's own allow-list does not exist before 2.4, and would have to admit an unrestricted
``getattr`` for mmengine's log buffers. One unpickler of ours serves every stack instead.
"""

import argparse
import codecs
import collections
import pickle
import re
import tempfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from urllib.parse import urlparse

import mmengine.runner.checkpoint
import numpy as np
import torch
from mmengine.config import ConfigDict
from mmengine.fileio import get_file_backend
from mmengine.logging import HistoryBuffer
from mmengine.runner.checkpoint import CheckpointLoader

from ..storage import hash_bytes


def _statistic(owner: object, name: str) -> Any:
    """Stand in for ``getattr``, which a pickled log buffer uses to name its four statistics."""
    if owner is not HistoryBuffer or name not in ('min', 'max', 'mean', 'current'):
        raise pickle.UnpicklingError(f'it asks for the attribute {name!r}, which could run code')
    return getattr(owner, name)


def _numpy_dtype(*args: Any) -> np.dtype:
    dtype = np.dtype(*args)
    if dtype.kind not in 'biufcSU':
        raise pickle.UnpicklingError(f'it holds a NumPy array of {dtype}, which could run code')
    return dtype


_NUMPY_ARRAYS = {
    '_reconstruct': lambda *args: np.empty(0),  # the array's state follows in the pickle
    'scalar': lambda dtype, data: np.frombuffer(data, dtype)[0],
}
_BUILTINS = {
    'getattr': _statistic,
    'bytes': lambda: b'',
    'set': set,
    'frozenset': frozenset,
    'range': range,
    'xrange': range,
}
_ALLOWED: dict[str, dict[str, Any]] = {
    '__builtin__': _BUILTINS,
    'builtins': _BUILTINS,
    '_codecs': {'encode': lambda text, _: codecs.encode(text, 'latin1')},
    'argparse': {'Namespace': argparse.Namespace},  # DETR's descendants save their options
    'collections': {'OrderedDict': collections.OrderedDict, 'Counter': collections.Counter},
    'numpy': {'dtype': _numpy_dtype, 'ndarray': None},  # only ever an argument of _reconstruct
    'numpy.core.multiarray': _NUMPY_ARRAYS,
    'numpy._core.multiarray': _NUMPY_ARRAYS,
    'torch': {'Size': torch.Size, 'device': torch.device},
    'torch._utils': {
        name: getattr(torch._utils, name)
        for name in ('_rebuild_tensor', '_rebuild_tensor_v2', '_rebuild_parameter')
    },
    'mmengine.config.config': {'ConfigDict': ConfigDict},
    'mmengine.logging.history_buffer': {
        'HistoryBuffer': HistoryBuffer,
        **{
            f'HistoryBuffer.{n}': getattr(HistoryBuffer, n)
            for n in ('min', 'max', 'mean', 'current')
        },
    },
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name not in _ALLOWED.get(module, {}):
            raise pickle.UnpicklingError(f'it needs {module}.{name}, which could run code')
        return _ALLOWED[module][name]


_PICKLE_MODULE = SimpleNamespace(
    __name__=__name__,
    Unpickler=_Unpickler,
    load=lambda file, **options: _Unpickler(file, **options).load(),
)


def _is_torchscript(path: Path) -> bool:
    """Tell the archives that ``torch.load`` would hand to the TorchScript interpreter."""
    with path.open('rb') as file:
        is_zip = file.read(4) == b'PK\x03\x04'
    return is_zip and 'constants.pkl' in torch.PyTorchFileReader(str(path)).get_all_records()


def load_from_local(filename: str, map_location: Any = None) -> dict:
    """Read a checkpoint that holds only tensors, plain data and mmengine's log buffers.

    Raises:
        FileNotFoundError: If there is no such file.
        ValueError: If the file is damaged, is no checkpoint or holds anything else.
    """
    path = Path(filename).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f'{filename}: no such checkpoint file')
    try:
        if _is_torchscript(path):
            raise pickle.UnpicklingError('it is a TorchScript program, which could run code')
        checkpoint = torch.load(path, map_location, _PICKLE_MODULE, weights_only=False)
    except Exception as error:  # a damaged pickle can raise nearly anything
        cause = str(error) or type(error).__name__
        raise ValueError(f'{filename} is damaged or is not a plain checkpoint: {cause}') from None
    if not isinstance(checkpoint, dict):
        raise ValueError(f'{filename} holds a {type(checkpoint).__name__}, not a checkpoint')
    if isinstance(checkpoint.get('meta'), dict):
        checkpoint['meta'].pop('config', None)  # mmcv 1's key, which Runner.resume would execute
    return checkpoint


def cached_file(url: str, model_dir: str | None = None) -> Path:
    """Return where torch's cache holds the file of a URL, or else where it will be downloaded to.

    ``torch.hub`` keeps the URL's own file name, which is not unique unless it has a content hash.
    A file of that name is used, but a download adds a hash of the URL to it.
    """
    folder = Path(model_dir or Path(torch.hub.get_dir(), 'checkpoints')).absolute()
    plain = folder / Path(urlparse(url).path).name
    if re.search(r'-[0-9a-f]{8,}\.', plain.name):
        return plain
    unique = folder / f'{hash_bytes(url.encode())[:16]}-{plain.name}'
    return plain if plain.is_file() and not unique.is_file() else unique


def _load_url(
    url: str, model_dir: str | None = None, map_location: Any = None, progress: bool = True
) -> dict:
    """Download into torch's cache, as ``torch.hub`` does, then read the local file."""
    path = cached_file(url, model_dir)
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            torch.hub.download_url_to_file(url, str(path), progress=progress)
        except OSError as error:
            raise FileNotFoundError(f'{url} could not be downloaded: {error}') from None
    return CheckpointLoader.load_checkpoint(str(path), map_location)


def load_from_openmmlab(filename: str, map_location: Any = None) -> dict:
    """Resolve an alias as mmengine does, to a URL or to a file under ``MMENGINE_HOME``."""
    upstream = mmengine.runner.checkpoint
    name = filename.partition('://')[2]
    location = upstream.get_external_models().get(
        upstream.get_deprecated_model_names().get(name, name)
    )
    if location is None:
        raise FileNotFoundError(f'{filename}: mmengine knows no such model')
    if not location.startswith(('http://', 'https://')):
        location = str(Path(upstream._get_mmengine_home(), location))
    return CheckpointLoader.load_checkpoint(location, map_location)


def load_from_ceph(filename: str, map_location: Any = None) -> dict:
    """Copy a file from an object store with mmengine's client, then read the copy."""
    try:
        backend = get_file_backend(filename, backend_args=dict(backend='petrel'))
    except ImportError:
        raise ValueError(
            f'{filename}: mmengine reads object stores with petrel_client, which is not '
            'installed: download the file, and give its path'
        ) from None
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, filename.rpartition('/')[2])
        path.write_bytes(backend.get(filename))
        return CheckpointLoader.load_checkpoint(str(path), map_location)


def load_from_pavi(filename: str, map_location: Any = None) -> dict:
    """Refuse the scheme, whose client is not public."""
    raise ValueError(
        f'{filename}: pavi:// checkpoints cannot be checked for code: download the file, and '
        'give its path'
    )


def repair() -> bool:
    """Read checkpoints through the allow-list, whichever of mmengine's schemes names them.

    There is nothing to probe: no release of mmengine both reads its checkpoints and refuses code.
    """
    upstream = mmengine.runner.checkpoint
    replacements = {  # the loaders that call torch.load; the others end in load_url
        upstream.load_from_local: load_from_local,
        upstream.load_from_openmmlab: load_from_openmmlab,
        upstream.load_from_ceph: load_from_ceph,
        upstream.load_from_pavi: load_from_pavi,
    }
    for prefix, loader in list(CheckpointLoader._schemes.items()):
        if loader in replacements:
            CheckpointLoader.register_scheme(prefix, replacements[loader], force=True)
    upstream.load_url = _load_url
    return True
