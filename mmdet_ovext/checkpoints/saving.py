"""Saving checkpoints so that a kill loses nothing, and finding them again."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mmdet.registry import HOOKS
from mmengine.dist import is_main_process
from mmengine.fileio import LocalBackend, register_backend
from mmengine.hooks import CheckpointHook
from mmengine.runner import Runner

from ..storage.atomic import atomic_path, remove_partial_files

POINTER = 'last_checkpoint'
_BACKEND = 'mmdet_ovext_atomic'


def latest_checkpoint(work_dir: str | os.PathLike) -> str | None:
    """Return the checkpoint that a work folder resumes from, if it has one.

    mmengine's pointer holds an absolute path, which is stale once the folder is moved or copied.
    """
    pointer = Path(work_dir, POINTER)
    if not pointer.is_file():
        return None
    return _relocated(pointer.read_text().strip(), work_dir)


def _relocated(path: str, folder: str | os.PathLike) -> str:
    """Prefer the file of the same name in ``folder``."""
    local = Path(folder, Path(path).name).absolute()
    return str(local) if local.is_file() else path


@register_backend(_BACKEND)
class _AtomicBackend(LocalBackend):
    """Renames finished files into place, and only records what it is asked to remove."""

    def __init__(self) -> None:
        self.stale: list[Path] = []

    def put(self, obj: bytes, filepath: str | Path) -> None:
        with atomic_path(filepath) as partial:
            super().put(obj, partial)
            with partial.open('rb+') as file:
                os.fsync(file.fileno())  # an older checkpoint is about to be deleted

    def remove(self, filepath: str | Path) -> None:
        self.stale.append(Path(filepath))


@HOOKS.register_module()
class AtomicCheckpointHook(CheckpointHook):
    """mmengine's hook, with the same options, that leaves a run resumable whenever it is killed.

    The stock hook deletes the old checkpoint first, then writes the new one and ``last_checkpoint``
    in place, and likewise for ``save_best``. This one renames finished files into place, and
    deletes last. A work folder that was moved or copied resumes from its own files.
    """

    file_backend: Any

    def before_run(self, runner: Runner) -> None:
        if runner._resume and runner._load_from is None:
            runner._load_from = latest_checkpoint(runner.work_dir)
            if runner._load_from is None:
                runner.logger.warning(
                    f'{runner.work_dir} has no checkpoint to resume and load_from is not set, so '
                    "the weights are freshly initialised. mmdet's own train.py drops load_from "
                    "under --resume; mmdet_ovext's tools/train.py keeps it."
                )

    def before_train(self, runner: Runner) -> None:
        super().before_train(runner)
        if not isinstance(self.file_backend, LocalBackend):  # object stores cannot rename
            return
        self.file_backend = _AtomicBackend()
        self.file_client_args, self.backend_args = None, dict(backend=_BACKEND)
        if getattr(self, 'best_ckpt_path', None):
            self.best_ckpt_path: str = _relocated(self.best_ckpt_path, self.out_dir)
        for metric, path in getattr(self, 'best_ckpt_path_dict', {}).items():
            self.best_ckpt_path_dict[metric] = path and _relocated(path, self.out_dir)
        if is_main_process():
            remove_partial_files(Path(self.out_dir), '*.pth')
            if runner._resume and (latest := latest_checkpoint(runner.work_dir)):
                self._point_to(runner, latest)

    def _save_checkpoint(self, runner: Runner) -> None:
        with self._deleting_last():
            super()._save_checkpoint(runner)

    def _save_best_checkpoint(self, runner: Runner, metrics: dict) -> None:
        with self._deleting_last():
            super()._save_best_checkpoint(runner, metrics)

    @contextmanager
    def _deleting_last(self) -> Iterator[None]:
        """Once the block has succeeded, delete this run's checkpoints that it made obsolete."""
        yield
        best = getattr(self, 'best_ckpt_path_dict', {}).values()
        current = [self.last_ckpt, getattr(self, 'best_ckpt_path', None), *best]
        stale = getattr(self.file_backend, 'stale', [])
        while stale:
            path = stale.pop()
            if path.parent == Path(self.out_dir) and path not in map(Path, filter(None, current)):
                path.unlink(missing_ok=True)

    def _save_checkpoint_with_step(self, runner: Runner, step: int, meta: dict) -> None:
        if not isinstance(self.file_backend, _AtomicBackend):
            super()._save_checkpoint_with_step(runner, step, meta)
            return
        if self.max_keep_ckpts > 0 and step not in self.keep_ckpt_ids:
            if len(self.keep_ckpt_ids) == self.max_keep_ckpts and is_main_process():
                self.file_backend.remove(self._path(self.keep_ckpt_ids[0]))
            self.keep_ckpt_ids.append(step)  # a deque, which drops the oldest
            runner.message_hub.update_info('keep_ckpt_ids', list(self.keep_ckpt_ids))
        self.last_ckpt = str(self._path(step))
        runner.message_hub.update_info('last_ckpt', self.last_ckpt)
        runner.save_checkpoint(
            self.out_dir,
            self.filename_tmpl.format(step),
            save_optimizer=self.save_optimizer,
            save_param_scheduler=self.save_param_scheduler,
            meta=meta,
            by_epoch=self.by_epoch,
            backend_args=self.backend_args,
            **self.args,
        )
        if is_main_process():
            self._point_to(runner, self.last_ckpt)

    def _point_to(self, runner: Runner, checkpoint: str) -> None:
        self.file_backend.put(os.fsencode(checkpoint), Path(runner.work_dir, POINTER))

    def _path(self, step: int) -> Path:
        return Path(self.out_dir, self.filename_tmpl.format(step))
