"""What a working installation runs on, for ``ovext doctor``. The network is not used."""

import importlib.util
import shutil
from dataclasses import dataclass, field

import torch
from mmcv.ops import nms

from ...checkpoints.safetensors_file import load_from_safetensors
from ...compat import REPAIRS
from ...ops.deformable import wants_triton
from ...paths import resource_path
from ..inference.devices import usable_device
from ..model_index import is_remote, read_index, resolve_model
from .downloads import missing_downloads


@dataclass
class Status:
    """Facts by section and name, and the fix for each problem."""

    facts: dict[str, dict[str, str]] = field(default_factory=dict)
    fixes: dict[str, str] = field(default_factory=dict)


def read_status() -> Status:
    """Look at the repairs, the device, the ops and each named model's files."""
    status, device = Status(), usable_device(None, 'fp32')
    status.facts['Repairs'] = {
        name: 'active' if on else 'not needed' for name, on in REPAIRS.items()
    }
    _check_device(status, device)
    _check_ops(status, device)
    _check_models(status)
    status.facts['Files'] = {name: str(resource_path(name)) for name in ('configs', 'tools')}
    return status


def _check_device(status: Status, device: torch.device) -> None:
    try:
        usable_device(device, 'bf16')
        bf16 = 'available'
    except ValueError:
        bf16 = 'not available: this device has no bf16 instructions'
    name = f' ({torch.cuda.get_device_name(device)})' if device.type == 'cuda' else ''
    status.facts['Device'] = {
        'default': f'{device}{name}',
        'CPU threads': str(torch.get_num_threads()),
        'bf16': bf16,
        'CUDA': f'torch is built for {torch.version.cuda}'
        if torch.version.cuda
        else 'not in torch',
    }
    if device.type == 'cpu' and not torch.version.cuda and shutil.which('nvidia-smi'):
        status.fixes["NVIDIA's driver is installed, but this build of torch has no CUDA"] = (
            'install torch and torchvision for CUDA: https://pytorch.org/get-started/locally/'
        )


def _check_ops(status: Status, device: torch.device) -> None:
    triton = wants_triton(torch.empty(0, device=device))
    if triton and not importlib.util.find_spec('triton'):
        status.fixes['OVEXT_TRITON is set, but Triton is not installed'] = 'unset it'
    status.facts['Ops'] = {
        "mmcv's ops": 'stand-ins in PyTorch' if REPAIRS['mmcv_ext'] else 'compiled',
        'deformable attention': "mmdet_ovext's, in " + ('Triton' if triton else 'PyTorch'),
        'deformable convolution': "mmdet_ovext's, in PyTorch",
    }
    try:  # a library built without CUDA imports well, and fails only here
        nms(torch.tensor([[0.0, 0, 1, 1]], device=device), torch.ones(1, device=device), 0.5)
    except RuntimeError as error:
        library = 'torchvision' if REPAIRS['mmcv_ext'] else 'mmcv'
        status.fixes[f'NMS does not run on {device}: {str(error).splitlines()[0]}'] = (
            f'install the build of {library} for torch {torch.__version__} and this device'
        )


def _check_models(status: Status) -> None:
    models = status.facts['Models'] = {}
    for name, entry in read_index().items():
        try:
            if not is_remote(entry['Weights']):
                load_from_safetensors(resolve_model(name).weights)
            missing = missing_downloads(name)
        except (ValueError, OSError) as error:
            models[name] = 'damaged'
            status.fixes[f'{name} cannot be used: {error}'] = 'install mmdet_ovext again'
        else:
            models[name] = (
                f'first use downloads {", ".join(missing)}' if missing else 'ready offline'
            )
