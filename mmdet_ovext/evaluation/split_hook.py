"""A guard against reporting novel AP for classes that the model was trained on."""

from mmdet.registry import HOOKS
from mmengine.hooks import Hook
from mmengine.runner import Runner
from torch.utils.data import DataLoader


@HOOKS.register_module()
class NovelClassCheckHook(Hook):
    """Stops a run whose evaluation calls a class novel that is a base class of its training.

    Each data loader states its own split, so one is easily changed without the others. Base
    classes come from the training set and from the metainfo in a loaded checkpoint.
    """

    def __init__(self) -> None:
        self.trained: set[str] = set()

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        meta = checkpoint.get('meta', {}).get('dataset_meta') or {}
        self.trained.update(meta.get('base_classes', ()))

    def before_train(self, runner: Runner) -> None:
        self.trained.update(_metainfo(runner.train_dataloader).get('base_classes', ()))
        if runner.val_loop is not None:  # fail now, not after the last epoch
            self.before_val(runner)

    def before_val(self, runner: Runner) -> None:
        self._check(_metainfo(runner.val_dataloader), 'val_dataloader')

    def before_test(self, runner: Runner) -> None:
        self._check(_metainfo(runner.test_dataloader), 'test_dataloader')

    def _check(self, metainfo: dict, loader: str) -> None:
        if seen := sorted(self.trained.intersection(metainfo.get('novel_classes', ()))):
            raise ValueError(
                f'{loader}.dataset.novel_classes has {seen}, which the model is trained on: '
                'hold out the same classes in training, or take these off the list'
            )


def _metainfo(loader: DataLoader) -> dict:
    return getattr(loader.dataset, 'metainfo', {})
