"""Training and validation files with some classes held out, from the files that users have."""

import filecmp
import logging
import os
import random
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mmengine.config import Config, ConfigDict

from ..formats import (
    FilePath,
    only_images,
    only_subset,
    read_annotations,
    read_json,
    read_voc,
    restrict_classes,
    select_classes,
    share_classes,
    split_classes,
    voc_folder,
    with_local_names,
)
from ..paths import config_path
from ..storage import check_outputs, write_json

__all__ = ['split_annotations', 'split_benchmark', 'split_voc']

VAL_FRACTION = 0.2

_log = logging.getLogger(__name__)


class _Source(NamedTuple):
    dataset: dict
    path: FilePath


def split_annotations(
    ann_path: FilePath,
    out: FilePath,
    *,
    images: FilePath | None = None,
    novel_classes: Sequence[str] = (),
    val_file: FilePath | None = None,
    val_fraction: float | None = None,
    seed: int | None = None,
) -> dict[str, dict]:
    """Turn annotations of any format into a data folder for the own-data configs.

    ``train.json`` and ``val.json`` have all classes, each with a ``split`` of ``'base'`` or
    ``'novel'``. ``train_base.json`` has no novel box or name. Masks are left out.

    Args:
        ann_path: What ``read_annotations`` takes. A division of its own is kept.
        out: The folder to write, which also gets a link named ``images``. A file of one of these
            names that is there already must have the same content.
        images: The folder of the photos, unless the format says where they are.
        novel_classes: Names to hold out of training.
        val_file: Annotations to validate on. Without any, some photos of ``ann_path`` are drawn.
        val_fraction: The share of the photos that is drawn; 0.2 by default.
        seed: Of that draw; 0 by default.

    Returns:
        The content of each file written, by its name.
    """
    sources, folder = _in_one_folder(_read_sources(ann_path, val_file, images))
    if len(sources) == 2 and (val_fraction, seed) != (None, None):
        raise ValueError(
            f'{sources[1].path} has the validation set, so val_fraction (--val-fraction) and seed '
            '(--seed) have no meaning'
        )
    fraction = VAL_FRACTION if val_fraction is None else val_fraction
    train, val = _train_and_val(sources, fraction, seed or 0)
    return _write(train, val, out, folder, novel_classes=novel_classes)


def split_voc(
    root: FilePath,
    out: FilePath,
    *,
    image_sets: Sequence[str] = ('train', 'val'),
    val_fraction: float = VAL_FRACTION,
    seed: int = 0,
) -> dict[str, dict]:
    """Write OV-VOC, as :func:`split_annotations` does, from a folder in VOC's XML layout.

    ``image_sets`` names the list to train on and the one to validate on. If there is only one,
    ``val_fraction`` of it is drawn.
    """
    if len(image_sets) not in (1, 2):
        raise ValueError(f'give one image set or two, not {list(image_sets)}')
    folder = voc_folder(root)
    sources = [_source(read_voc(folder, name), f'{folder} ({name})') for name in image_sets]
    sources, photos = _in_one_folder(sources)
    train, val = _train_and_val(sources, val_fraction, seed)
    return _write(train, val, out, photos, **_split_options(_benchmark('ov-voc')[1]))


def split_benchmark(name: str, root: FilePath, out: FilePath) -> dict[str, dict]:
    """Write the files of ``'ov-coco'`` or ``'ov-lvis'`` from the official ones under ``root``."""
    settings = _benchmark(name)
    paths = [Path(root, dataset.ann_file) for dataset in settings]
    train, val = (_Source(read_annotations(path), path) for path in paths)
    split = _split_options(settings[1])
    if settings[1].get('filter_cfg', {}).get('filter_empty_gt'):
        base, novel = split_classes(*val, **split)
        boxes = select_classes(val.dataset, [*base, *novel], val.path)['annotations']
        val = _only_images(val, 'id', {box['image_id'] for box in boxes})
    return _write(train, val, out, None, **split)


def _benchmark(name: str) -> tuple[ConfigDict, ConfigDict]:
    """Return a benchmark's training and validation sets. Only its config states its split."""
    config = Config.fromfile(config_path(f'_base_/datasets/{name}.py'))
    return config.train_dataloader.dataset, config.val_dataloader.dataset


def _split_options(dataset: ConfigDict) -> dict:
    keys = ('base_classes', 'novel_classes', 'novel_where')
    return {key: dataset[key] for key in keys if key in dataset}


def _read_sources(
    ann_path: FilePath, val_file: FilePath | None, images: FilePath | None
) -> list[_Source]:
    """Return a training and a validation set, or one set that is still to be divided."""
    whole = read_annotations(ann_path, images=images)
    parts = [(only_subset(whole, 'train', ann_path), ann_path)]
    if val_file:
        val = read_annotations(val_file, subset='val', images=images)
        parts = list(zip(share_classes(parts[0][0], val), (ann_path, val_file), strict=True))
    elif 'subsets' in whole:
        parts.append((only_subset(whole, 'val', ann_path), ann_path))
        used = 'val' if 'val' in whole['subsets'] else 'test'
        if used == 'test':
            _log.warning(f'{ann_path}: it has no val subset, so test serves for validation')
        if unused := len(whole['images']) - sum(len(part['images']) for part, _ in parts):
            _log.warning(
                f'{ann_path}: photos outside its train and {used} subsets are left out: {unused:,}'
            )
    return [_source(with_local_names(part, images, path), path) for part, path in parts]


def _source(dataset: dict, path: FilePath) -> _Source:
    """Drop what the reader noted about the classes, which is no part of a COCO file."""
    notes = ('implied_classes', 'parent_categories')
    return _Source({key: value for key, value in dataset.items() if key not in notes}, path)


def _in_one_folder(sources: list[_Source]) -> tuple[list[_Source], FilePath]:
    """Make the file names of all sources start from one folder, and return that too."""
    folders = [source.dataset['photo_folder'] for source in sources]
    if len(set(folders)) == 1:
        return sources, folders[0]
    common, moved = os.path.commonpath(list(map(os.path.abspath, folders))), []
    for (dataset, path), folder in zip(sources, folders, strict=True):
        start = Path(os.path.relpath(folder, common))
        images = [dict(i, file_name=(start / i['file_name']).as_posix()) for i in dataset['images']]
        moved.append(_Source(dict(dataset, images=images), path))
    return moved, common


def _train_and_val(sources: list[_Source], fraction: float, seed: int) -> list[_Source]:
    """Return two sources with no photo in common, dividing the only one if need be."""
    photos = [{image['file_name'] for image in source.dataset['images']} for source in sources]
    if len(sources) == 2:
        if both := photos[0] & photos[1]:
            raise ValueError(
                f'{sources[1].path}: {len(both)} of its photos, such as {min(both)!r}, are in '
                f'{sources[0].path} too, so it cannot serve for validation'
            )
        return sources
    [source], total = sources, len(photos[0])
    if not 0 < fraction < 1 or not 0 < round(fraction * total) < total:
        raise ValueError(
            f'{source.path}: a validation fraction of {fraction} leaves none of its {total} photos '
            'for validation or none for training'
        )
    drawn = set(random.Random(seed).sample(sorted(photos[0]), round(fraction * total)))
    return [_only_images(source, 'file_name', names) for names in (photos[0] - drawn, drawn)]


def _only_images(source: _Source, key: str, values: set) -> _Source:
    image_ids = {image['id'] for image in source.dataset['images'] if image[key] in values}
    return _Source(only_images(source.dataset, image_ids), source.path)


def _write(
    train: _Source, val: _Source, out: FilePath, images: FilePath | None, **split: Any
) -> dict[str, dict]:
    # The validation file says what is novel, since a training file need not know those classes.
    base, novel = split_classes(*val, **split)
    trained = [category['name'] for category in train.dataset['categories']]
    if unseen := [name for name in base if name not in trained]:
        raise ValueError(
            f'{train.path} lacks classes of {val.path} that are not named as novel: {unseen}'
        )
    if 'base_classes' not in split:
        known = [name for name in novel if name in trained]
        base, _ = split_classes(*train, novel_classes=known)

    splits = {**dict.fromkeys(base, 'base'), **dict.fromkeys(novel, 'novel')}
    files = {
        'train.json': _mark(train, splits),
        'train_base.json': _mark(train, dict.fromkeys(base, 'base')),
        'val.json': _mark(val, splits),
    }
    if not files['train_base.json']['annotations']:
        raise ValueError(f'{train.path}: no box of a base class is left to train on')
    for name, dataset in files.items():
        path = Path(out, name)
        check_outputs({path: b''}, [train.path, val.path])
        # It is the user's own, or of a split whose pseudo labels would leak into this one.
        if path.exists() and read_json(path) != dataset:
            raise ValueError(
                f'{path} exists and holds other data: choose another output, or delete the '
                'earlier split and any pseudo labels made from it'
            )
    if images is not None:
        _link_images([train, val], Path(images), Path(out, 'images'))
    for name, dataset in files.items():
        write_json(Path(out, name), dataset)
    return files


def _mark(source: _Source, splits: dict[str, str]) -> dict:
    """Keep the classes in ``splits``, each marked with its own, and drop the masks."""
    names = [c['name'] for c in source.dataset['categories'] if c['name'] in splits]
    dataset = restrict_classes(source.dataset, names, source.path)
    categories = [dict(c, split=splits[c['name']]) for c in dataset['categories']]
    boxes = [
        {key: value for key, value in box.items() if key != 'segmentation'}
        for box in dataset['annotations']
    ]
    dataset.pop('photo_folder', None)
    return dict(dataset, categories=categories, annotations=boxes)


def _link_images(sources: list[_Source], folder: Path, link: Path) -> None:
    for dataset, path in sources:
        for image in dataset['images']:
            if not (photo := folder / image['file_name']).is_file():
                raise FileNotFoundError(f'{photo}: no such photo, though {path} lists it')
    if link.resolve() == folder.resolve():
        return
    names = {image['file_name'] for dataset, _ in sources for image in dataset['images']}
    names = {name for name in names if not os.path.isabs(name)}
    if link.exists() or link.is_symlink():
        if link.is_symlink() or any(filecmp.cmpfiles(folder, link, names)[1:]):
            raise ValueError(
                f'{link} exists and is not {folder}: remove it, or choose another folder'
            )
        return
    link.parent.mkdir(parents=True, exist_ok=True)
    try:
        link.symlink_to(folder.resolve(), target_is_directory=True)
    except OSError:  # Windows asks for a privilege, and FAT has no links
        _copy_images(names, folder, link)


def _copy_images(names: set[str], folder: Path, target: Path) -> None:
    """Fill a folder with hard links, or else copies. It appears only once it is whole."""
    if climbing := [name for name in names if '..' in Path(name).parts]:
        raise ValueError(
            f'{target} cannot be a link, and {min(climbing)} is outside {folder}: give the folder '
            'that holds the photos as images (--images)'
        )
    with tempfile.TemporaryDirectory(prefix='.', dir=target.parent) as scratch:
        (partial := Path(scratch, target.name)).mkdir()
        for name in names:
            (partial / name).parent.mkdir(parents=True, exist_ok=True)
            try:
                os.link((folder / name).resolve(), partial / name)
            except OSError:
                shutil.copy2(folder / name, partial / name)
        partial.rename(target)
