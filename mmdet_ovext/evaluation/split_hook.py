"""Hooks that read the base/novel split from the data sets of a run."""

from mmdet.registry import HOOKS
from mmengine.hooks import Hook
from mmengine.model import is_model_wrapper
from mmengine.runner import Runner
from mmengine.runner.checkpoint import CheckpointLoader
from torch.utils.data import DataLoader

from ..checkpoints.provenance import TRAINED_CLASSES, trained_classes
from ..prompts import plain_name


@HOOKS.register_module()
class NovelClassCheckHook(Hook):
    """Stops a run whose evaluation calls a class novel that the model was ever trained on.

    Each data loader states its own split, so one is easily changed without the others. Trained
    classes come from the training set, a loaded checkpoint and a region prompt's file. Checkpoints
    record them all, so fine-tuning forgets none.
    """

    def __init__(self) -> None:
        self.trained: set[str] = set()

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        self.trained |= trained_classes(checkpoint.get('meta') or {})

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        checkpoint['meta'][TRAINED_CLASSES] = sorted(self.trained)

    def before_train(self, runner: Runner) -> None:
        self.trained |= trained_classes(dict(dataset_meta=_metainfo(runner.train_dataloader)))
        for module in runner.model.modules():
            if file := getattr(module, 'prompt_file', None):
                self.after_load_checkpoint(runner, CheckpointLoader.load_checkpoint(file, 'cpu'))
        if runner.val_loop is not None:  # fail now, not after the last epoch
            self.before_val(runner)

    def before_val(self, runner: Runner) -> None:
        self._check(_metainfo(runner.val_dataloader), 'val_dataloader')

    def before_test(self, runner: Runner) -> None:
        self._check(_metainfo(runner.test_dataloader), 'test_dataloader')

    def _check(self, metainfo: dict, loader: str) -> None:
        trained, novel = set(map(_spelling, self.trained)), metainfo.get('novel_classes', ())
        if seen := sorted(name for name in novel if _spelling(name) in trained):
            raise ValueError(
                f'{loader}.dataset.novel_classes has {seen}, which the model is trained on: '
                'hold out the same classes in training, or take these off the list'
            )


@HOOKS.register_module()
class NovelBoostHook(Hook):
    """Favours the evaluated set's novel classes when OV-DQUO chooses each query's text.

    The release does this and the paper does not mention it. It tells the detector the split, which
    an open-vocabulary detector is not meant to know, so only configs named ``novel-boost`` have it.

    Args:
        factor: Multiplies the novel classes' probabilities, through ``test_cfg.class_boost``.
    """

    def __init__(self, factor: float) -> None:
        if not factor > 0:
            raise ValueError(f'the factor of NovelBoostHook must be above 0, not {factor}')
        self.factor = factor

    def before_val(self, runner: Runner) -> None:
        self._boost(runner, runner.val_dataloader)

    def before_test(self, runner: Runner) -> None:
        self._boost(runner, runner.test_dataloader)

    def _boost(self, runner: Runner, loader: DataLoader) -> None:
        if not (novel := _metainfo(loader).get('novel_classes')):
            raise ValueError('NovelBoostHook has nothing to boost: the data set has no novel class')
        model = runner.model.module if is_model_wrapper(runner.model) else runner.model
        model.test_cfg['class_boost'] = dict.fromkeys(novel, self.factor)


def _spelling(name: str) -> str:
    """VOC's ``diningtable`` is COCO's ``dining table``."""
    return plain_name(name).replace(' ', '').replace('-', '')


def _metainfo(loader: DataLoader) -> dict:
    return getattr(loader.dataset, 'metainfo', {})
