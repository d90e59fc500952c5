"""Muon (Jordan et al., 2024) for weight matrices, and AdamW for the other parameters.

torch's own Muon takes nothing but matrices, and computes in bf16, which most CPUs only emulate.
"""

from collections.abc import Iterable
from typing import Any

import torch
from mmdet.registry import OPTIMIZERS
from torch import Tensor

from ..ops.linear import linear

QUINTIC = (3.4445, -4.775, 2.0315)  # Muon's: steep at 0, and takes [0.01, 1] to about 1
ADAM_RMS = 0.2  # the usual size of an AdamW update (Liu et al., arXiv 2502.16982)
MIN_SIDE = 32  # narrower matrices are output layers, which Muon does not suit


def orthogonalize(matrix: Tensor) -> Tensor:
    """Keep the singular vectors and bring the singular values near 1, by Newton-Schulz steps."""
    if matrix.size(0) > matrix.size(1):
        return orthogonalize(matrix.T).T
    a, b, c = QUINTIC
    x = matrix / matrix.norm().clamp(min=1e-12)
    for _ in range(5):
        gram = linear(x, x)  # symmetric
        x = linear(b * gram + c * linear(gram, gram), x.T).add_(x, alpha=a)
    return x


@OPTIMIZERS.register_module()
class MuonAdamW(torch.optim.Optimizer):
    """Steps a weight matrix along its orthogonalised momentum, and the rest as AdamW does.

    Args:
        params: Parameters, or groups of them. Give tables of embeddings ``muon=False``, through
            ``paramwise_cfg.custom_keys``.
        lr: AdamW's learning rate.
        matrix_lr_mult: How many times as large Muon's is.
        betas: AdamW's. The first is Muon's momentum too.
        eps: AdamW's.
        weight_decay: Decoupled, in proportion to each learning rate.
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float,
        *,
        matrix_lr_mult: float = 3.0,
        betas: tuple[float, float] = (0.9, 0.99),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        defaults = dict(lr=lr, betas=betas, eps=eps, weight_decay=weight_decay)
        super().__init__(params, dict(defaults, matrix_lr_mult=matrix_lr_mult, muon=True))

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in group['params']:
                if parameter.grad is not None:
                    lr, direction = self._direction(parameter.grad, self.state[parameter], group)
                    parameter.mul_(1 - lr * group['weight_decay']).sub_(direction, alpha=lr)

    @staticmethod
    def _direction(grad: Tensor, state: dict, group: dict) -> tuple[float, Tensor]:
        """Fold a gradient into ``state``, and return the learning rate and the step."""
        beta1, beta2 = group['betas']
        if not state:
            state.update(step=0, mean=torch.zeros_like(grad), square=torch.zeros_like(grad))
        state['step'] += 1
        mean = state['mean'].lerp_(grad, 1 - beta1)
        if group['muon'] and grad.ndim > 1 and min(grad.flatten(1).shape) >= MIN_SIDE:
            matrix = orthogonalize(grad.lerp(mean, beta1).flatten(1))  # Nesterov's look-ahead
            direction = matrix.reshape_as(grad) * ADAM_RMS * max(matrix.shape) ** 0.5
            return group['lr'] * group['matrix_lr_mult'], direction
        square = state['square'].lerp_(grad.square(), 1 - beta2) / (1 - beta2 ** state['step'])
        return group['lr'], mean / (1 - beta1 ** state['step']) / (square.sqrt() + group['eps'])
