"""The photos to label, with their base boxes and nothing else of the annotations."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor
from tqdm import tqdm

from ...datasets.transforms.image_size import CheckImageSize
from ...formats import FilePath, ImageId, select_classes
from ...media.images import read_image
from ...storage import hash_file, hash_json


def known_objects(
    dataset: dict, base_classes: Sequence[str], path: FilePath, min_boxes: int = 0
) -> dict:
    """Return a COCO data set of all the images, and the base boxes under one class."""
    base = select_classes(dataset, base_classes, path)['annotations']
    boxes = [box for box in base if min(box['bbox'][2:]) >= 1]  # mmdet skips the others
    if (count := sum(not box['iscrowd'] for box in boxes)) < min_boxes:
        raise ValueError(
            f'{path}: it has {count} boxes of base classes that are a pixel or more a side, and '
            f'{min_boxes} are needed'
        )
    return dict(
        images=[_pick(image, 'id', 'file_name', 'width', 'height') for image in dataset['images']],
        categories=[dict(id=1, name='object')],
        annotations=[
            dict(_pick(box, 'image_id', 'bbox', 'iscrowd'), id=number, category_id=1)
            for number, box in enumerate(boxes, start=1)
        ],
    )


def _pick(record: dict, *keys: str) -> dict:
    return {key: record[key] for key in keys}


def by_image(items: Iterable[Sequence]) -> defaultdict[ImageId, list]:
    """Group records that start with an image id."""
    groups = defaultdict(list)
    for item in items:
        groups[item[0]].append(item)
    return groups


def box_tensor(items: Iterable[Sequence]) -> Tensor:
    """Stack the boxes of records that start with an image id and a box, (N, 4)."""
    return torch.tensor([item[1] for item in items], dtype=torch.float32).reshape(-1, 4)


def annotated_boxes(annotations: Iterable[dict]) -> defaultdict[ImageId, list]:
    """Group COCO annotations as records of an image id and an xyxy box."""
    places = ((box['image_id'], *box['bbox']) for box in annotations)
    return by_image((image, [x, y, x + w, y + h]) for image, x, y, w, h in places)


@dataclass
class Photos:
    """All that a proposer may see of the data.

    Attributes:
        known: From :func:`known_objects`.
        known_file: Where that is written.
        folder: What the file names are relative to.
    """

    known: dict
    known_file: Path
    folder: Path

    @cached_property
    def sizes(self) -> dict[ImageId, tuple[int, int]]:
        """The width and height of each image."""
        return {image['id']: (image['width'], image['height']) for image in self.known['images']}

    @cached_property
    def paths(self) -> dict[ImageId, Path]:
        return {image['id']: self.folder / image['file_name'] for image in self.known['images']}

    @cached_property
    def occupied(self) -> defaultdict[ImageId, list]:
        """The base boxes of each image, crowds included."""
        return annotated_boxes(self.known['annotations'])

    @cached_property
    def objects(self) -> defaultdict[ImageId, list]:
        """The base boxes of each image, without crowds."""
        return annotated_boxes(box for box in self.known['annotations'] if not box['iscrowd'])

    def check(self) -> None:
        """Decode every photo. Mending one later would change the inputs, and void the training."""
        for image_id, path in tqdm(self.paths.items(), 'checking', leave=False, disable=None):
            width, height = self.sizes[image_id]
            shape = read_image(path).shape[:2]
            CheckImageSize()(dict(img_path=path, ori_shape=shape, width=width, height=height))

    def hash_content(self) -> str:
        """Hash the bytes of all the photos."""
        return hash_json(list(map(hash_file, self.paths.values())))
