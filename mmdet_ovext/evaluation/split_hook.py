"""Hooks that read the base/novel split from the data sets of a run."""

from mmdet.registry import HOOKS
from mmengine.hooks import Hook
from mmengine.model import is_model_wrapper
from mmengine.runner import Runner
from torch.utils.data import DataLoader

from ..prompts import plain_name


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
        trained, novel = set(map(plain_name, self.trained)), metainfo.get('novel_classes', ())
        if seen := sorted(name for name in novel if plain_name(name) in trained):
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


def _metainfo(loader: DataLoader) -> dict:
    return getattr(loader.dataset, 'metainfo', {})
