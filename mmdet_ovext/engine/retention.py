"""Fine-tuning that keeps what the starting weights do on the photos that they were made for."""

from collections.abc import Mapping
from typing import Any

import torch
from mmdet.registry import HOOKS
from mmengine.hooks import Hook
from mmengine.runner import Runner
from torch import Tensor

from .moments import InputMoments, layers_digest, linear_layers, read_moments, unwrapped_model

RIDGE = 1e-3  # times the mean of the diagonal; damps directions that neither data set has
MEASURE_EVERY = 4  # batches
CHECKPOINT_KEY = 'retained_weights'  # in a checkpoint's meta: the weights that it descends from


def step_projection(new: Tensor, old: Tensor, strength: float) -> Tensor:
    """Return P, (I, I), from the second moments of a layer's new and old inputs, (I, I).

    For a step S of the weights, (O, I), T = S P minimises
    E_new |(T - S) x|^2 + strength * E_old |T x|^2: it does what S does on the new inputs, and
    little on the old ones. If both are alike, it is S / (1 + strength).
    """
    total = new + strength * old
    total.diagonal().add_(RIDGE * total.diagonal().mean())
    return torch.cholesky_solve(new, torch.linalg.cholesky(total)).T


@HOOKS.register_module()
class RetentionHook(Hook):
    """Multiplies each optimiser step of a linear layer by its :func:`step_projection`.

    The new inputs are measured afresh in each epoch, so a resumed run equals an unbroken one.
    Parameters of other layers are frozen. The hook acts only on a run that descends from the
    weights that ``moments`` were measured on, so training from scratch is left alone.

    Args:
        moments: A file of ``RecordMomentsHook``, which stands for the old photos.
        strength: How much they count against the new ones. 0 turns the hook off.
        free: Parameters that are trained without moments, each with a factor on its steps. A key
            is the last part of a name, such as ``region_prompt``.
    """

    def __init__(
        self, *, moments: str, strength: float, free: Mapping[str, float] | None = None
    ) -> None:
        if not isinstance(strength, int | float) or not 0 <= strength < float('inf'):
            raise ValueError(f"RetentionHook's strength must be 0 or more, not {strength!r}")
        self.moments, self.strength, self.free = moments, strength, dict(free or {})
        self._loaded = False
        self._ancestor: str | None = None
        self._new: InputMoments | None = None

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        self._loaded = True
        self._ancestor = (checkpoint.get('meta') or {}).get(CHECKPOINT_KEY)

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        if self._new is not None:
            checkpoint['meta'][CHECKPOINT_KEY] = self._ancestor

    def before_train(self, runner: Runner) -> None:
        if not (self._loaded and self.strength):
            return
        model = unwrapped_model(runner)
        layers, (old, weights) = linear_layers(model), read_moments(self.moments)
        if weights not in (self._ancestor, layers_digest(layers, old)):
            runner.logger.warning(
                f'{self.moments} was not measured on the weights that this run starts from, so '
                'nothing keeps it from forgetting what they know'
            )
            return
        runner.logger.info(f'Retaining the starting weights, with strength {self.strength}')
        self._ancestor = weights
        self._layers = {
            name: layer
            for name, layer in layers.items()
            if name in old and layer.weight.requires_grad and layer.bias.requires_grad
        }
        self._old = {name: old[name].to(layer.weight) for name, layer in self._layers.items()}
        self._new = InputMoments(self._layers)
        self._projections: dict[str, Tensor] = {}
        self._parameters = {n: p for n, p in model.named_parameters() if p.requires_grad}
        optimizer = runner.optim_wrapper.optimizer
        optimizer.register_step_pre_hook(self._before_step)
        optimizer.register_step_post_hook(self._after_step)

    def before_train_epoch(self, runner: Runner) -> None:
        self._batches, self._next_solve = 0, 1
        if self._new is not None:
            self._new.reset()

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        if self._new is not None:
            self._new.enabled = self._batches % MEASURE_EVERY == 0
            self._batches += 1

    def after_train_iter(self, runner: Runner, *args: Any, **kwargs: Any) -> None:
        if self._new is not None:
            self._new.enabled = False  # validation must not count

    def _before_step(self, *_: object) -> None:
        assert self._new is not None
        if self._batches >= self._next_solve:  # ever less often, as the estimate settles
            self._next_solve = MEASURE_EVERY * self._batches + 1
            self._projections = {
                name: step_projection(new, self._old[name], self.strength)
                for name, new in self._new.means().items()
            }
        self._before = {name: p.detach().clone() for name, p in self._parameters.items()}

    @torch.no_grad()
    def _after_step(self, *_: object) -> None:
        steps = {name: p - self._before[name] for name, p in self._parameters.items()}
        kept = {n: step * self.free.get(n.rpartition('.')[2], 0) for n, step in steps.items()}
        for layer, projection in self._projections.items():
            weight, bias = f'{layer}.weight', f'{layer}.bias'
            step = torch.cat([steps[weight].flatten(1), steps[bias][:, None]], dim=1) @ projection
            kept[weight], kept[bias] = step[:, :-1].view_as(steps[weight]), step[:, -1]
        for name, parameter in self._parameters.items():
            parameter.copy_(self._before[name] + kept[name])
