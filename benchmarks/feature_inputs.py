"""The small and the large inputs of ``features.py``: VOC's photos, and synthetic results."""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jobs.scoring import synthesise
from PIL import Image

from mmdet_ovext.formats import read_json, write_results
from mmdet_ovext.media.video import write_video
from mmdet_ovext.models.ov_dquo.detector import GENERAL_NAMES
from mmdet_ovext.storage import write_json


class Size(NamedTuple):
    """How much each kind of input holds."""

    photos: int  # to detect in and to train on; also a video's frames
    probed: int  # photos that are asked for each of VOC's 20 classes
    empty: int  # photos to calibrate on
    frame: tuple[int, int]
    still: tuple[int, int]
    names: int
    scored: int  # images of a results file, with 13 prompts of 83 boxes each


SIZES = dict(
    small=Size(8, 4, 5, frame=(320, 240), still=(320, 240), names=2, scored=10),
    large=Size(120, 40, 59, frame=(1920, 1080), still=(6000, 4000), names=1203, scored=4809),
)


def write_inputs(folder: Path, size: str, voc: Path) -> None:
    """Fill ``folder`` from OV-VOC's."""
    counts = SIZES[size]
    (folder / 'images').symlink_to(voc / 'images')
    kept = _write_subset(voc / 'train.json', counts.photos, folder / 'train.json')
    pseudo = [box for box in read_json(voc / 'pseudo.json') if box['image_id'] in kept]
    write_json(folder / 'pseudo.json', pseudo)
    _write_subset(voc / 'val.json', counts.probed, folder / 'val.json')

    photos = sorted((voc / 'images').iterdir())
    _link(folder / 'photos', {photo.name: photo for photo in photos[: counts.photos]})
    _link(folder / 'empty', {photo.name: photo for photo in photos[: counts.empty]})
    Image.open(photos[0]).resize(counts.still).save(folder / 'still.jpg')
    with write_video(folder / 'video.mp4', 25) as add:
        for photo in photos[: counts.photos]:
            add(Image.open(photo).resize(counts.frame))
    (folder / 'names.txt').write_text('\n'.join(GENERAL_NAMES[: counts.names]))
    _write_results(folder, counts.scored, photos[0])


def _write_subset(source: Path, count: int, out: Path) -> set[int]:
    dataset = read_json(source)
    dataset['images'] = dataset['images'][:count]
    kept = {image['id'] for image in dataset['images']}
    dataset['annotations'] = [box for box in dataset['annotations'] if box['image_id'] in kept]
    write_json(out, dataset)
    return kept


def _link(folder: Path, targets: dict[str, Path]) -> None:
    folder.mkdir()
    for name, target in targets.items():
        (folder / name).symlink_to(target)


def _write_results(folder: Path, images: int, photo: Path) -> None:
    dataset: dict = {}
    boxes = np.random.default_rng(0).uniform(10, 320, (83, 4))
    answers = synthesise(Namespace(images=images, classes=1203, boxes=len(boxes), seed=0), dataset)
    write_results(
        folder / 'results.json',
        (replace(a, boxes_xywh=boxes) if a.boxes_xywh is None else a for a in answers),
    )
    for image in dataset['images']:
        image['file_name'] = f'{image["id"]}.jpg'
    for category in dataset['categories']:
        category['frequency'] = 'rcf'[category['id'] % 3]
    write_json(folder / 'lvis.json', dataset)
    Image.open(photo).resize((640, 640)).save(square := folder / 'square.jpg')
    _link(folder / 'squares', {image['file_name']: square for image in dataset['images']})
