"""Learning-rate schedules that fit the run as it is configured now."""

import warnings
from typing import Any

from mmdet.registry import HOOKS, PARAM_SCHEDULERS
from mmengine.hooks import ParamSchedulerHook
from mmengine.optim import LinearLR, OptimWrapperDict
from mmengine.runner import EpochBasedTrainLoop, Runner

_SCHEDULED = ('lr', 'momentum', 'betas', 'weight_decay')


@PARAM_SCHEDULERS.register_module()
class WarmupLR(LinearLR):
    """A linear warm-up by iteration, which a short run shortens.

    Args:
        steps: Its length in a run that is long enough.
        end: The length of the run. The Runner supplies it, given ``by_epoch=False``.
        max_share: The share of the run that the warm-up takes at most.
        **kwargs: ``LinearLR``'s.
    """

    def __init__(
        self, optimizer: Any, *, steps: int, end: int, max_share: float = 0.2, **kwargs: Any
    ) -> None:
        if kwargs.get('by_epoch', True):
            raise ValueError('WarmupLR counts iterations: give it by_epoch=False')
        # LinearLR reaches the full rate at its last step, so it needs two.
        super().__init__(optimizer, end=max(2, min(steps, int(max_share * end))), **kwargs)


@HOOKS.register_module()
class ReplaySchedulerHook(ParamSchedulerHook):
    """mmengine's hook, under which a resumed run follows the schedule of its present config.

    mmengine restores the rates and the schedulers' settings from the checkpoint, so a raised
    ``max_epochs`` trains on at the final rate of the old schedule. This steps the configured
    schedulers up to the point of resumption instead. A schedule that reacts to validation metrics
    cannot be replayed, and is restored.
    """

    def __init__(self) -> None:
        self._configured: list[dict] | None = None

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        if not runner._resume or isinstance(runner.optim_wrapper, dict | None):  # or not training
            return
        if any(getattr(scheduler, 'need_val_args', False) for scheduler in _schedulers(runner)):
            return
        checkpoint.pop('param_schedulers', None)
        self._configured = [
            {key: group[key] for key in group if key.removeprefix('initial_') in _SCHEDULED}
            for group in _param_groups(runner)
        ]

    def before_train(self, runner: Runner) -> None:
        if self._configured is None:
            return
        for group, configured in zip(_param_groups(runner), self._configured, strict=True):
            group.update(configured)
        self._configured = None
        if not _schedulers(runner):
            return
        with warnings.catch_warnings():
            warnings.filterwarnings('ignore', 'Detected call of `scheduler.step')
            if isinstance(runner.train_loop, EpochBasedTrainLoop):
                # Not runner.iter: an epoch's length changes with the data and the number of ranks.
                for _ in range(runner.epoch):
                    self._step_iterations(runner, len(runner.train_dataloader))
                    self.after_train_epoch(runner)
            else:
                self._step_iterations(runner, runner.iter)

    def _step_iterations(self, runner: Runner, count: int) -> None:
        for index in range(count):
            self.after_train_iter(runner, index)


def _schedulers(runner: Runner) -> list:
    schedulers = runner.param_schedulers or []
    lists = schedulers.values() if isinstance(schedulers, dict) else [schedulers]
    return [scheduler for some in lists for scheduler in some]


def _param_groups(runner: Runner) -> list[dict]:
    wrapper = runner.optim_wrapper
    wrappers = wrapper.values() if isinstance(wrapper, OptimWrapperDict) else [wrapper]
    return [group for each in wrappers for group in each.param_groups]
