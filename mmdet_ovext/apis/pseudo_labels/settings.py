"""A run's classes and config, checked before the training that would come first."""

import copy
import dataclasses
import itertools
import warnings
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from mmdet.registry import MODELS
from mmengine.config import Config

from ...formats import FilePath, split_classes
from ...formats.records import field, is_number
from ...models.open_world import ProposalFilter
from ...models.owl import OwlDetector
from ...storage import hash_json
from ..model_index import read_config, read_index, resolve_model
from .folder import DEFAULT_PROPOSER, recorded_inputs

KEYS = ('filter', 'boxes_per_image', 'seeds_per_image', 'estimator', 'later_rounds')
FILTER_KEYS = tuple(option.name for option in dataclasses.fields(ProposalFilter))
ESTIMATOR_KEYS = ('rank', 'centre', 'num_images')
OPTIONAL_KEYS = ('min_part_iou',)
MIN_TILE_SIDE = 0.1  # about 200 tiles
OWL_SETTINGS: dict[str, Any] = dict(
    score_thr=0.05,
    full_weight_score=0.5,
    tile_side=0.55,  # of the long side: at most 2 x 2 tiles
    max_tile_area=0.01,
    filter=dict(
        min_area=0,
        max_area=0.98,
        max_aspect=8,
        max_known_iou=0.3,
        max_inside_known=0.5,
        min_part_iou=0.1,
        known_iou_power=0,
        nms_iou=0.5,
        max_per_image=100,
    ),
)
LIMITS_IN_0_3 = dict(max_known_iou={0.3: 0.5}, max_inside_known={0.5: 0.8})  # by today's value
TYPES_IN_0_3 = dict(
    LoadPicture='LoadImageFromFile', ReplaySchedulerHook='ParamSchedulerHook', WarmupLR='LinearLR'
)


def choose_classes(
    dataset: dict, path: FilePath, base: Sequence[str] | None, novel: Sequence[str]
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the base and the novel names, holding out what ``ovext split`` marked as novel.

    Raises:
        ValueError: LVIS's rare classes would be learned from, and nobody has said so.
    """
    categories = dataset['categories']
    marked = any(category.get('split') == 'novel' for category in categories)
    where = dict(split='novel') if marked else None
    chosen = split_classes(dataset, path, base_classes=base, novel_classes=novel, novel_where=where)
    boxed = {box['category_id'] for box in dataset['annotations']}
    rare = [
        c['name']
        for c in categories
        if c.get('frequency') == 'r' and 'split' not in c and c['id'] in boxed
    ]
    if base is None and (leaked := [name for name in rare if name not in chosen[1]]):
        raise ValueError(
            f"{path} has boxes of {len(leaked)} of LVIS's rare classes, such as {leaked[0]!r}, "
            'which OV-LVIS holds out: give the train.json of `ovext split --benchmark ov-lvis`, or '
            'name the classes to learn from with --base-classes'
        )
    return chosen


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


def read_owl_settings(model: FilePath) -> dict[str, Any]:
    """Return ``OWL_SETTINGS``, with the changes in the ``pseudo_labels`` of a model's config.

    Raises:
        ValueError: It is no OWL model, or a setting is unknown or has a bad value.
    """
    choices = f'give {DEFAULT_PROPOSER}, owlvit-b32, or the config of an OWL model'
    if model not in read_index() and Path(model).suffix != '.py':
        raise ValueError(f'unknown proposer {str(model)!r}: {choices}')
    config = resolve_model(model).config
    detector = MODELS.get(config.model.get('type', ''))
    if not (isinstance(detector, type) and issubclass(detector, OwlDetector)):
        raise ValueError(f'{model} cannot be a proposer: {choices}')
    changes = config.get('pseudo_labels') or {}
    try:
        settings = {**OWL_SETTINGS, **changes}
        settings['filter'] = {**OWL_SETTINGS['filter'], **settings['filter']}
        _check_keys(settings, OWL_SETTINGS)
        _check_filter(settings['filter'])
        for key in settings.keys() - {'filter'}:
            field(settings, key, lambda v: is_number(v) and 0 < v <= 1, 'above 0 and at most 1')
        field(settings, 'tile_side', lambda v: v >= MIN_TILE_SIDE, f'at least {MIN_TILE_SIDE}')
    except (TypeError, ValueError) as error:
        raise ValueError(f'{model}: pseudo_labels: {error}') from None
    return settings


def hash_settings(config: Config) -> str:
    """Hash all of a config that the labels depend on, less its data and its initial weights."""
    settings = config.to_dict()
    settings['model'].pop('soco_weights', None)
    settings.get('default_hooks', {}).pop('unknown_box_check', None)  # it never acts on OLN
    for key in ('load_from', 'data_root', 'val_dataloader'):
        settings.pop(key, None)
    for key in ('train_dataloader', 'test_dataloader'):  # the stages bring their own data sets
        settings[key]['dataset'] = settings[key]['dataset']['pipeline']
    return hash_json(settings)


def settings_for_folder(config: Config, out: Path) -> Config:
    """Return ``config``, with the defaults of release 0.3.0 if that started the run in ``out``."""
    recorded = recorded_inputs(out).get('config')
    if recorded in (None, hash_settings(config)):
        return config
    earlier = copy.deepcopy(config)
    _restore_types(list(earlier.values()))
    limits = earlier.pseudo_labels.filter
    # A limit at today's default may be inherited, or may be the config's own.
    choices = [{limits[k], old.get(limits[k], limits[k])} for k, old in LIMITS_IN_0_3.items()]
    for values in itertools.product(*choices):
        limits.update(dict(zip(LIMITS_IN_0_3, values, strict=True)))
        if recorded == hash_settings(earlier):
            warnings.warn(
                f'{out} was started by mmdet_ovext 0.3.0, and goes on with the filter and the '
                'warm-up of that release: for the present ones, choose another output',
                stacklevel=2,
            )
            return earlier
    return config


def _restore_types(node: Any) -> None:
    """Put back, in place, the components that release 0.3.0's configs named."""
    if isinstance(node, dict):
        if node.get('type') == 'WarmupLR':
            node['end'] = node.pop('steps', None)
        if node.get('type') in TYPES_IN_0_3:
            node['type'] = TYPES_IN_0_3[node['type']]
        node = list(node.values())
    if isinstance(node, list | tuple):
        for child in node:
            _restore_types(child)


def _check(settings: Any) -> None:
    _check_keys(settings, KEYS)
    _check_filter(settings.filter)
    _check_keys(settings.estimator, ESTIMATOR_KEYS)
    values = {**settings, **settings.estimator}
    _check_numbers(values, ['boxes_per_image'], whole=['seeds_per_image', 'rank', 'num_images'])
    field(values, 'centre', lambda v: is_number(v) and 0 < v <= 1, 'above 0 and at most 1')
    field(values, 'later_rounds', lambda v: isinstance(v, dict), 'a dict, which may be empty')


def _check_filter(values: Any) -> None:
    _check_keys(values, FILTER_KEYS)
    _check_numbers(values, values, whole=['max_per_image'])
    for key in ('min_area', 'max_area'):
        field(values, key, lambda v: v <= 1, 'a share of the image, not pixels')


def _check_numbers(values: dict, keys: Collection[str], whole: Collection[str]) -> None:
    for key in keys:
        field(values, key, lambda v: is_number(v) and v >= 0, 'a number from 0 up')
    for key in whole:
        field(values, key, lambda v: isinstance(v, int) and v > 0, 'a whole number from 1 up')


def _check_keys(given: Any, keys: Collection[str]) -> None:
    if odd := set(keys).symmetric_difference(given or ()) - (set(keys) & set(OPTIONAL_KEYS)):
        raise ValueError(f'{sorted(odd)} unknown or missing: the keys are {list(keys)}')
