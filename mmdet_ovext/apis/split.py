"""Training and validation files with some classes held out, from the files that users have."""

import random
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mmengine.config import Config, ConfigDict

from ..formats import (
    FilePath,
    read_annotations,
    read_json,
    read_voc,
    restrict_classes,
    select_classes,
    split_classes,
    voc_folder,
)
from ..paths import config_path
from ..storage import refuse_overwriting, write_json

__all__ = ['describe_split', 'split_annotations', 'split_benchmark', 'split_voc']


class _Source(NamedTuple):
    dataset: dict
    path: FilePath


def split_annotations(
    ann_path: FilePath,
    out: FilePath,
    *,
    images: FilePath,
    novel_classes: Sequence[str] = (),
    val_file: FilePath | None = None,
    val_fraction: float = 0.2,
    seed: int = 0,
) -> dict[str, dict]:
    """Turn a COCO-format file into a data folder for the own-data configs.

    ``train.json`` and ``val.json`` have all classes, each with a ``split`` of ``'base'`` or
    ``'novel'``. ``train_base.json`` has no novel box or name. Masks are left out.

    Args:
        ann_path: COCO or LVIS annotations.
        out: The folder to write, which also gets a link named ``images``. A file of one of these
            names that is there already must have the same content.
        images: The folder that the file names are relative to.
        novel_classes: Names to hold out of training.
        val_file: Annotations to validate on. By default some photos of ``ann_path`` are drawn.
        val_fraction: The share of the photos that is drawn.
        seed: Of that draw.

    Returns:
        The content of each file written, by its name.
    """
    sources = [_Source(read_annotations(path), path) for path in (ann_path, val_file) if path]
    train, val = _train_and_val(sources, val_fraction, seed)
    return _write(train, val, out, images, novel_classes=novel_classes)


def split_voc(
    root: FilePath,
    out: FilePath,
    *,
    image_sets: Sequence[str] = ('train', 'val'),
    val_fraction: float = 0.2,
    seed: int = 0,
) -> dict[str, dict]:
    """Write OV-VOC, as :func:`split_annotations` does, from a folder in VOC's XML layout.

    ``image_sets`` names the list to train on and the one to validate on. If there is only one,
    ``val_fraction`` of it is drawn.
    """
    if len(image_sets) not in (1, 2):
        raise ValueError(f'give one image set or two, not {list(image_sets)}')
    folder = voc_folder(root)
    sources = [_Source(read_voc(folder, name), f'{folder} ({name})') for name in image_sets]
    train, val = _train_and_val(sources, val_fraction, seed)
    return _write(train, val, out, folder / 'JPEGImages', **_split_options(_benchmark('ov-voc')[1]))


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


def describe_split(files: dict[str, dict]) -> str:
    """Count what each file holds, and name the classes that cannot be learned or scored."""
    lines = []
    for name, dataset in files.items():
        splits = {category['id']: category['split'] for category in dataset['categories']}
        classes = Counter(splits.values())
        boxes = Counter(splits[box['category_id']] for box in dataset['annotations'])
        counts = [f'{boxes[s]} boxes of {classes[s]} {s} classes' for s in sorted(classes)]
        lines.append(f'{name}: {len(dataset["images"])} images, {", ".join(counts)}')
    for name, loss in [('train_base.json', 'to learn from'), ('val.json', 'to score')]:
        boxed = {box['category_id'] for box in files[name]['annotations'] if not box['iscrowd']}
        if empty := [c['name'] for c in files[name]['categories'] if c['id'] not in boxed]:
            more = f' and {len(empty) - 8} more' if len(empty) > 8 else ''
            lines.append(f'{name} has no box {loss} for: {", ".join(empty[:8])}{more}')
    return '\n'.join(lines)


def _benchmark(name: str) -> tuple[ConfigDict, ConfigDict]:
    """Return a benchmark's training and validation sets. Only its config states its split."""
    config = Config.fromfile(config_path(f'_base_/datasets/{name}.py'))
    return config.train_dataloader.dataset, config.val_dataloader.dataset


def _split_options(dataset: ConfigDict) -> dict:
    keys = ('base_classes', 'novel_classes', 'novel_where')
    return {key: dataset[key] for key in keys if key in dataset}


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
    images = {image['id']: image for image in source.dataset['images'] if image[key] in values}
    boxes = [box for box in source.dataset['annotations'] if box['image_id'] in images]
    return _Source(dict(source.dataset, images=[*images.values()], annotations=boxes), source.path)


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
        refuse_overwriting([train.path, val.path], path := Path(out, name))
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
    return dict(dataset, categories=categories, annotations=boxes)


def _link_images(sources: list[_Source], folder: Path, link: Path) -> None:
    for dataset, path in sources:
        for image in dataset['images']:
            if not (photo := folder / image['file_name']).is_file():
                raise FileNotFoundError(f'{photo}: no such photo, though {path} lists it')
    if link.resolve() == folder.resolve():
        return
    if link.exists() or link.is_symlink():
        raise ValueError(f'{link} exists and is not {folder}: remove it, or choose another folder')
    link.parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(folder.resolve(), target_is_directory=True)
