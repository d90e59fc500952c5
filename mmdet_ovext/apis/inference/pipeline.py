"""A config's test pipeline, made to take decoded pixels and a prompt in place of a data set."""

from typing import Any

from mmcv.transforms import Compose, LoadAnnotations, LoadImageFromFile
from mmdet.datasets.transforms import LoadImageFromNDArray, PackDetInputs
from mmengine.config import Config
from mmengine.registry import Registry

from ...datasets.transforms.sink_prompt import SinkPromptTransform

# Stock mmdet's grounding detectors read `custom_entities`.
META_KEYS = ('ori_shape', 'img_shape', 'scale_factor', 'text', 'per_class', 'custom_entities')


def registered_class(registry: Registry, config: dict) -> type:
    """Return a config's class, or ``object`` if it is unknown, which building it will report."""
    kind = config.get('type')
    kind = registry.get(kind) if isinstance(kind, str) else kind
    return kind if isinstance(kind, type) else object


def dataset_config(config: Config, loader: str = 'test_dataloader') -> dict:
    """Return the settings of a loader's dataset, or of the first that it wraps."""
    dataset = getattr(config, loader).dataset
    while 'dataset' in dataset or 'datasets' in dataset:  # a wrapper, such as ConcatDataset
        dataset = dataset['dataset'] if 'dataset' in dataset else dataset['datasets'][0]
    return dataset


def pipeline_steps(config: Config) -> list[dict]:
    """Return the steps of ``test_dataloader``'s pipeline, as the config has them."""
    return dataset_config(config).get('pipeline', [])


def build_pipeline(config: Config) -> Compose:
    """Build the pipeline of ``test_dataloader``, without its steps that read files or labels."""
    steps = [s for s in Compose(pipeline_steps(config)) if not isinstance(s, LoadAnnotations)]
    pack = next((step for step in steps if isinstance(step, PackDetInputs)), None)
    if pack is None or not isinstance(steps[0], LoadImageFromFile):
        raise ValueError(
            f'{config.filename}: the pipeline of test_dataloader.dataset must start with '
            'LoadImageFromFile or LoadPicture, and hold PackDetInputs'
        )
    pack.meta_keys = (*pack.meta_keys, *META_KEYS)
    return Compose([LoadImageFromNDArray(to_float32=steps[0].to_float32), *steps[1:]])


def override_sinks(pipeline: Compose, **options: Any) -> dict | None:
    """Give the pipeline's ``SinkPromptTransform`` the options that are not None.

    Returns:
        The sink settings now in force, or None if the pipeline has no such step.
    """
    given = {key: value for key, value in options.items() if value is not None}
    for index, step in enumerate(pipeline.transforms):
        if isinstance(step, SinkPromptTransform):
            pipeline.transforms[index] = type(step)(**{**step.settings, **given})
            return pipeline.transforms[index].settings
    if given and given != dict(num_sinks=0):
        raise ValueError(
            'sink settings were given, but this model has no attention sinks: its test pipeline '
            'has no SinkPromptTransform'
        )
    return None
