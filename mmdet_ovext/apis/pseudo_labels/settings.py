"""The ``pseudo_labels`` part of a config, checked before the training that would come first."""

import dataclasses
from collections.abc import Collection
from pathlib import Path
from typing import Any

from mmengine.config import Config

from ...formats import FilePath
from ...formats.records import field, is_number
from ...models.open_world import ProposalFilter
from ..model_index import read_config

KEYS = ('filter', 'boxes_per_image', 'seeds_per_image', 'estimator', 'later_rounds')
FILTER_KEYS = tuple(option.name for option in dataclasses.fields(ProposalFilter))
ESTIMATOR_KEYS = ('rank', 'centre', 'num_images')


def read_settings(path: FilePath) -> Config:
    """Read an OLN config.

    Raises:
        ValueError: Its ``pseudo_labels`` lacks a key, has an unknown one, or has a bad value, or
            a data set is wrapped.
    """
    config = read_config(Path(path))
    if not config.get('pseudo_labels'):
        raise ValueError(f'{path}: the config has no pseudo_labels: start from one in open_world/')
    for key in ('train_dataloader', 'test_dataloader'):
        if 'pipeline' not in (config.get(key) or {}).get('dataset', {}):
            raise ValueError(
                f'{path}: {key}.dataset must have a pipeline of its own, with no wrapper such as '
                'RepeatDataset around it: pseudo-label brings its own photos'
            )
    try:
        _check(config.pseudo_labels)
    except ValueError as error:
        raise ValueError(f'{path}: pseudo_labels: {error}') from None
    return config


def _check(settings: Any) -> None:
    _check_keys(settings, KEYS)
    _check_keys(settings.filter, FILTER_KEYS)
    _check_keys(settings.estimator, ESTIMATOR_KEYS)
    values = {**settings, **settings.filter, **settings.estimator}
    for key in (*FILTER_KEYS, 'boxes_per_image'):
        field(values, key, lambda v: is_number(v) and v >= 0, 'a number from 0 up')
    for key in ('max_per_image', 'seeds_per_image', 'rank', 'num_images'):
        field(values, key, lambda v: isinstance(v, int) and v > 0, 'a whole number from 1 up')
    for key in ('min_area', 'max_area'):
        field(values, key, lambda v: v <= 1, 'a share of the image, not pixels')
    field(values, 'centre', lambda v: is_number(v) and 0 < v <= 1, 'above 0 and at most 1')
    field(values, 'later_rounds', lambda v: isinstance(v, dict), 'a dict, which may be empty')


def _check_keys(given: Any, keys: Collection[str]) -> None:
    if odd := set(keys).symmetric_difference(given or ()):
        raise ValueError(f'{sorted(odd)} unknown or missing: the keys are {list(keys)}')
