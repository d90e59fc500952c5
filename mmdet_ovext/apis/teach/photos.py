"""The photos that a model is taught with, and their token features."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from safetensors.torch import load, save
from torch import Tensor
from torchvision.ops import box_convert

from ...datasets.transforms.image_size import CheckImageSize
from ...formats import FilePath, list_probes, read_annotations, select_classes
from ...formats.annotations import find_photos
from ...media.images import read_image
from ...models.owl.image_network import TokenFeatures
from ...prompts import plain_name
from ...storage import Journal
from ..inference.empty_images import EmptyImages, hash_pixels
from ..inference.inferencer import OVInferencer
from ..inference.loop import ImageLoop, Task

MAX_PICTURES = 1000  # the features of each take 1.2 MB, and all are fitted at once


class Boxes(NamedTuple):
    """One class in one photo, as (G, 4) xyxy fractions. Difficult objects are crowds."""

    objects: Tensor
    crowds: Tensor


@dataclass
class Labelled:
    """A photo of the annotations.

    Attributes:
        path: Its file.
        size: Its width and height, as annotated.
        boxes: For each class of which every object there is boxed.
    """

    path: Path
    size: tuple[int, int]
    boxes: dict[str, Boxes]

    def read(self) -> np.ndarray:
        """Return the pixels, which must have the annotated size."""
        image, (width, height) = read_image(self.path), self.size
        shapes = dict(ori_shape=image.shape[:2], width=width, height=height)
        CheckImageSize()(dict(img_path=self.path, **shapes))
        return image


@dataclass
class Encoded:
    """What lessons are fitted to.

    Attributes:
        labelled: The tokens of each labelled photo, with its boxes by class.
        empty: The tokens of each empty picture.
        hashes: Of the pixels of them all.
    """

    labelled: list[tuple[TokenFeatures, dict[str, Boxes]]] = field(default_factory=list)
    empty: list[TokenFeatures] = field(default_factory=list)
    hashes: list[str] = field(default_factory=list)


def read_labelled(
    path: FilePath, images: FilePath | None, names: Sequence[str] | None
) -> tuple[list[Labelled], dict[str, int]]:
    """Return the photos, and the number of objects of each class, or of each of ``names``.

    Raises:
        ValueError: If there is no box to learn from.
    """
    dataset = read_annotations(path, subset='train', images=images)
    if names is not None:  # in the caller's spelling
        spelt = {plain_name(name): name for name in names}
        for category in dataset['categories']:
            category['name'] = spelt.get(plain_name(category['name']), category['name'])
        dataset = select_classes(dataset, names, path)
    name_of = {category['id']: category['name'] for category in dataset['categories']}
    places, records = find_photos(dataset, images, path), {x['id']: x for x in dataset['images']}
    boxes = defaultdict(list)
    for box in dataset['annotations']:
        if min(box['bbox'][2:]) > 0:
            boxes[box['image_id'], box['category_id'], box['iscrowd']].append(box['bbox'])

    def fractions(image: dict, category_id: int, crowd: int) -> Tensor:
        xywh = torch.tensor(boxes[image['id'], category_id, crowd], dtype=torch.float32).view(-1, 4)
        size = torch.tensor([image['width'], image['height']] * 2)
        return (box_convert(xywh, 'xywh', 'xyxy') / size).clamp(0, 1)

    photos, counts = [], dict.fromkeys(name_of.values(), 0)
    for probe in list_probes(dataset):
        image = records[probe.image_id]
        photo = Labelled(Path(places[image['id']]), (image['width'], image['height']), {})
        for c in set(probe.category_ids).difference(image.get('not_exhaustive_category_ids', ())):
            photo.boxes[name_of[c]] = Boxes(fractions(image, c, 0), fractions(image, c, 1))
            counts[name_of[c]] += len(photo.boxes[name_of[c]].objects)
        photos.append(photo)
    if not any(counts.values()):
        raise ValueError(
            f'{path}: the labels have no box to learn from. To teach only what is not there, '
            'leave them out, and give --classes with --empty'
        )
    return photos, counts


def check_pictures(labelled: Sequence[Labelled], empty: EmptyImages) -> None:
    """Read every picture before the model loads, and refuse too many or contradictory ones."""
    room = MAX_PICTURES - len(labelled)
    tasks = itertools.islice(empty, max(0, room + 1))
    empty_files = {task.key: task.image[0] for task in tasks}
    if len(empty_files) > room:
        raise ValueError(
            f'over {MAX_PICTURES:,} pictures were given, which is the limit: teach with a part of '
            'them, or raise --frame-gap'
        )
    if empty.unreadable:
        raise ValueError(empty.unreadable[0]['error'])
    for photo in labelled:
        twin = empty_files.get(hash_pixels(photo.read()))
        if twin and any(len(x.objects) for x in photo.boxes.values()):
            raise ValueError(f'{twin} is given as empty, but it has boxes as {photo.path}')


def encode(
    inferencer: OVInferencer, labelled: Sequence[Labelled], empty: EmptyImages, journal: Journal
) -> Encoded:
    """Run the image network once on each picture."""

    def ask(image: np.ndarray) -> bytes:
        with inferencer.running():
            features = inferencer.model.token_features(*inferencer.prepare(image, ('object',)))
        return save({key: x.cpu().contiguous() for key, x in features._asdict().items()})

    def tasks() -> Iterator[Task]:
        for image in map(Labelled.read, labelled):
            yield Task(hash_pixels(image), image)
        yield from (Task(key, frame.image) for key, (_, frame) in empty)

    encoded = Encoded()
    with ImageLoop(journal) as loop:
        for index, (task, answer) in enumerate(loop.run(tasks(), ask)):
            features = TokenFeatures(**load(answer))
            encoded.hashes.append(task.key)
            if index < len(labelled):
                encoded.labelled.append((features, labelled[index].boxes))
            else:
                encoded.empty.append(features)
    return encoded
