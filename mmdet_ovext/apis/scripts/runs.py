"""The options that ``train.py`` and ``test.py`` need filled in."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from mmdet.datasets.transforms import PackDetInputs
from mmdet.registry import MODELS, TRANSFORMS
from mmengine.config import Config

from ...checkpoints import latest_checkpoint
from ...paths import defined_here
from ..inference.pipeline import dataset_config, pipeline_steps, registered_class


def script_config(args: Namespace) -> Config:
    """Return the config as the script will see it."""
    config = Config.fromfile(args.config)
    config.merge_from_dict(args.cfg_options or {})
    return config


def prepare_training(script: Any, args: Namespace) -> None:
    """Check pseudo labels under mmdet's own runtime too, and keep ``load_from`` under ``--resume``.

    mmdet drops ``load_from`` for a bare ``--resume``, even if there is no checkpoint yet.
    """
    config = script_config(args)
    options = args.cfg_options = dict(args.cfg_options or {})
    data = dataset_config(config, 'train_dataloader') if config.get('train_dataloader') else {}
    if data.get('pseudo_file') and 'unknown_box_check' not in config.get('default_hooks', {}):
        options['default_hooks.unknown_box_check.type'] = 'mmdet.UnknownBoxCheckHook'
    if args.resume == 'auto':
        default = config.get('work_dir') or Path('work_dirs', Path(args.config).stem)
        args.resume = latest_checkpoint(default if args.work_dir is None else args.work_dir)
        options['resume'] = args.resume is not None


def supply_tta(script: Any, args: Namespace) -> None:
    """Give ``--tta`` on one of our detectors the settings that its config lacks.

    mmdet's defaults lose the prompt and the sinks. A ``tta_pipeline`` in a shipped config would
    override the size or the sinks that a child config or ``--cfg-options`` sets.
    """
    if not args.tta:
        return
    config = script_config(args)
    if not defined_here(registered_class(MODELS, config.model)):
        return
    options = args.cfg_options = dict(args.cfg_options or {})
    if 'type' not in config.get('tta_model', {}):
        options['tta_model.type'] = 'PromptTTAModel'
    if 'tta_pipeline' not in config:
        options['tta_pipeline'] = with_mirror_image(pipeline_steps(config))


def with_mirror_image(steps: list[dict]) -> list[dict]:
    """Turn a test pipeline into one that packs the image and its mirror image."""
    packs = [issubclass(registered_class(TRANSFORMS, step), PackDetInputs) for step in steps]
    if not any(packs):
        raise ValueError('--tta needs a tta_pipeline, or PackDetInputs in the test pipeline')
    index = packs.index(True)
    keys = dict.fromkeys([*TRANSFORMS.build(steps[index]).meta_keys, 'flip', 'flip_direction'])
    # The merged sample is the first view's, whose ground truth must not be flipped.
    flips = [dict(type='RandomFlip', prob=prob) for prob in (0.0, 1.0)]
    last = [dict(steps[index], meta_keys=tuple(keys)), *steps[index + 1 :]]
    return [*steps[:index], dict(type='TestTimeAug', transforms=[flips, *([x] for x in last)])]
