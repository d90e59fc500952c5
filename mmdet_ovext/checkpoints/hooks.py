"""Hooks that make the Runner load strictly, and save so that a kill loses nothing."""

import os
from collections.abc import Sequence
from pathlib import Path

from mmdet.registry import HOOKS
from mmengine.dist import is_main_process
from mmengine.fileio import LocalBackend
from mmengine.hooks import CheckpointHook, Hook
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


@HOOKS.register_module()
class AtomicCheckpointHook(CheckpointHook):
    """mmengine's hook, with the same options, that leaves a run resumable whenever it is killed.

    The stock hook deletes the oldest checkpoint first, then writes the new one and
    ``last_checkpoint`` in place. This one renames finished files into place, and deletes last.
    """

    def _save_checkpoint_with_step(self, runner: Runner, step: int, meta: dict) -> None:
        if not isinstance(self.file_backend, LocalBackend):  # object stores cannot rename
            super()._save_checkpoint_with_step(runner, step, meta)
            return
        path = self._path(step)
        stale = None
        if self.max_keep_ckpts > 0 and step not in self.keep_ckpt_ids:
            if len(self.keep_ckpt_ids) == self.max_keep_ckpts:
                stale = self._path(self.keep_ckpt_ids.popleft())
            self.keep_ckpt_ids.append(step)
            runner.message_hub.update_info('keep_ckpt_ids', list(self.keep_ckpt_ids))
        self.last_ckpt = str(path)
        runner.message_hub.update_info('last_ckpt', self.last_ckpt)
        if not is_main_process():
            return

        runner.save_checkpoint(
            str(path.parent),
            _partial(path).name,
            save_optimizer=self.save_optimizer,
            save_param_scheduler=self.save_param_scheduler,
            meta=meta,
            by_epoch=self.by_epoch,
            **self.args,
        )
        _commit(path)
        pointer = Path(runner.work_dir, 'last_checkpoint')
        _partial(pointer).write_text(self.last_ckpt)
        _commit(pointer)
        if stale is not None:
            stale.unlink(missing_ok=True)

    def _path(self, step: int) -> Path:
        return Path(self.out_dir, self.filename_tmpl.format(step))


def _partial(path: Path) -> Path:
    return path.with_name(f'{path.name}.partial')


def _commit(path: Path) -> None:
    """Flush the partial file to disk, then give it its name."""
    with _partial(path).open('rb+') as file:
        os.fsync(file.fileno())
    _partial(path).replace(path)
