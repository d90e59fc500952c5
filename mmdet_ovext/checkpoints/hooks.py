"""The hook that makes the Runner load strictly."""

from collections.abc import Sequence

from mmdet.registry import HOOKS
from mmengine.hooks import Hook
from mmengine.model import is_model_wrapper
from mmengine.runner import Runner, find_latest_checkpoint

from .loading import fit_state_dict, state_dict_of


@HOOKS.register_module()
class StrictLoadHook(Hook):
    """Refuse a checkpoint that does not fit, for testing, ``load_from`` and ``--resume`` alike.

    A module whose config names a file to start from may define ``check_start(state_dict, prefix)``,
    to refuse a ``load_from`` that would overrule that file in training.

    Args:
        skip_keys: Regexes, matched from the start, for weights that ``load_from`` leaves as they
            are initialised, such as a resized head when fine-tuning. Testing and resuming ignore
            this and load everything.
    """

    priority = 'VERY_HIGH'  # before EMAHook reads the checkpoint

    def __init__(self, *, skip_keys: str | Sequence[str] = ()) -> None:
        self.skip_keys = (skip_keys,) if isinstance(skip_keys, str) else tuple(skip_keys)

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        source = runner._load_from or find_latest_checkpoint(runner.work_dir) or 'the checkpoint'
        if runner._resume and not ('message_hub' in checkpoint and 'meta' in checkpoint):
            raise ValueError(
                f'{source} holds no training state to resume: to start from its weights, '
                'set load_from instead'
            )
        # The Runner builds its optimiser just before training, and never for a test.
        fine_tuning = not runner._resume and not isinstance(runner.optim_wrapper, dict | None)
        checkpoint['state_dict'] = fit_state_dict(
            runner.model,
            state_dict_of(checkpoint, source),
            source,
            self.skip_keys if fine_tuning else (),
        )
        if fine_tuning:
            model = runner.model.module if is_model_wrapper(runner.model) else runner.model
            for name, module in model.named_modules():
                if hasattr(module, 'check_start'):
                    module.check_start(checkpoint['state_dict'], f'{name}.' if name else '')
