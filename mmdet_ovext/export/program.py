"""Recording a module with ``torch.export``."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode


def export_program(module: nn.Module, example: tuple[Tensor, ...]) -> Any:
    """Return the ``ExportedProgram`` of a graph or a network, for inputs shaped as these."""
    with torch.no_grad(), _ShapeTensors():
        return torch.export.export(module, example, strict=False)


class _ShapeTensors(TorchFunctionMode):
    """mmdet's DETRs call ``torch._shape_as_tensor``, which fails on the exporter's fake tensors."""

    def __torch_function__(
        self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        if func is torch._shape_as_tensor:
            return torch.tensor(args[0].shape)
        return func(*args, **(kwargs or {}))
