"""Second moments of the inputs of a model's linear layers, and the file that holds them."""

import os
import re
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from mmdet.registry import HOOKS
from mmengine.dist import all_reduce, is_main_process
from mmengine.hooks import Hook
from mmengine.model import is_model_wrapper
from mmengine.runner import Runner
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from ..storage import atomic_write, check_outputs, check_version, digest

FORMAT_VERSION = 1
RANK = 256  # eigenvectors stored for each layer; a diagonal stands for the others


def unwrapped_model(runner: Runner) -> nn.Module:
    return runner.model.module if is_model_wrapper(runner.model) else runner.model


def linear_layers(model: nn.Module) -> dict[str, Any]:
    """Return by name the linear layers and the dense 1 x 1 convolutions that have a bias."""

    def is_linear(layer: nn.Module) -> bool:
        if isinstance(layer, nn.Conv2d):
            return layer.kernel_size == (1, 1) and layer.groups == 1
        return isinstance(layer, nn.Linear)

    return {name: x for name, x in model.named_modules() if is_linear(x) and x.bias is not None}


def layers_digest(layers: dict[str, Any], names: Iterable[str]) -> str:
    """Hash the weights of those of the named layers that exist."""
    return digest(layers[name].weight for name in sorted(names) if name in layers)


class InputMoments:
    """Accumulates E[x x^T] for each layer, where x is an input with a 1 appended for the bias.

    Attributes:
        enabled: Whether forward passes are counted.
    """

    def __init__(self, layers: dict[str, Any]) -> None:
        self.enabled = True
        self._sums = {
            name: layer.weight.new_zeros([layer.weight.size(1) + 1] * 2)
            for name, layer in layers.items()
        }
        self._handles = [
            layer.register_forward_pre_hook(partial(self._add, name))
            for name, layer in layers.items()
        ]

    def _add(self, name: str, layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        if not self.enabled:
            return
        x = inputs[0].detach().float()
        x = x.movedim(1, -1) if isinstance(layer, nn.Conv2d) else x
        rows = F.pad(x.reshape(-1, x.size(-1)), (0, 1), value=1)
        with torch.autocast(x.device.type, enabled=False):
            self._sums[name].addmm_(rows.T, rows)

    def means(self) -> dict[str, Tensor]:
        """Return the moments over all ranks, for the layers that have run."""
        sums = {name: total.clone() for name, total in self._sums.items()}
        for total in sums.values():
            all_reduce(total)
        return {name: x / x[-1, -1] for name, x in sums.items() if x[-1, -1] > 0}

    def reset(self) -> None:
        for total in self._sums.values():
            total.zero_()

    def close(self) -> None:
        for handle in self._handles:
            handle.remove()


def write_moments(path: str | os.PathLike, moments: dict[str, Tensor], weights: str) -> None:
    """Store each moment as a low-rank factor and a diagonal, a sum that rounding keeps PSD.

    ``weights`` is the :func:`layers_digest` of the model that they were measured on.
    """
    tensors = {}
    for name, moment in moments.items():
        values, vectors = torch.linalg.eigh(moment.cpu().double())
        factor = (vectors * values.clamp(min=0).sqrt())[:, -RANK:]
        rest = (moment.diagonal().cpu() - factor.square().sum(dim=1)).clamp(min=0)
        tensors[name] = torch.cat([factor, rest.sqrt()[:, None]], dim=1).half()
    with atomic_write(path) as file:
        file.write(save(tensors, dict(format_version=str(FORMAT_VERSION), moments_of=weights)))


def read_moments(path: str | os.PathLike) -> tuple[dict[str, Tensor], str]:
    """Return what :func:`write_moments` was given.

    Raises:
        FileNotFoundError: There is no such file.
        ValueError: It holds something else.
    """
    try:
        with safe_open(path, framework='pt') as file:
            metadata = file.metadata() or {}
            version, weights = int(metadata['format_version']), metadata['moments_of']
            stored = {name: x.float() for name, x in file.get_tensors().items()}
    except (SafetensorError, KeyError) as error:
        raise ValueError(f'{path}: not a file of RecordMomentsHook') from error
    check_version(path, version, FORMAT_VERSION)
    moments = {
        name: x[:, :-1] @ x[:, :-1].T + x[:, -1].square().diag() for name, x in stored.items()
    }
    return moments, weights


@HOOKS.register_module()
class RecordMomentsHook(Hook):
    """Measures the input moments during a test, and writes them for ``RetentionHook``.

    Args:
        out: The safetensors file to write.
        skip: A regex, matched from the start, for layers to leave out, which fine-tuning then
            freezes. Give those whose inputs the test does not cover, such as class embeddings.
    """

    def __init__(self, *, out: str, skip: str | None = None) -> None:
        self.out, self.skip = Path(out), skip

    def before_test(self, runner: Runner) -> None:
        check_outputs({self.out: b'"moments_of"'})
        layers = linear_layers(unwrapped_model(runner))
        self._layers = {
            n: x for n, x in layers.items() if not (self.skip and re.match(self.skip, n))
        }
        self._moments = InputMoments(self._layers)

    def after_test(self, runner: Runner) -> None:
        self._moments.close()
        moments = self._moments.means()
        if is_main_process():
            write_moments(self.out, moments, layers_digest(self._layers, moments))
