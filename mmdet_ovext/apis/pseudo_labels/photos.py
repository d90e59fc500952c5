"""The photos to label, with their base boxes and nothing else of the annotations."""

import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from mmdet.structures import DetDataSample
from mmengine.config import Config
from mmengine.runner import Runner
from torch import Tensor
from tqdm import tqdm

from ...datasets.transforms.image_size import CheckImageSize
from ...formats import FilePath, ImageId, select_classes
from ...media.images import read_image
from ...models.open_world import MIN_BOXES, pool_boxes, random_background
from ..inference.loop import ImageLoop, Task

BACKGROUND_PER_IMAGE = 3


def known_objects(dataset: dict, base_classes: Sequence[str], path: FilePath) -> dict:
    """Return a COCO data set of all the images, and the base boxes under one class."""
    base = select_classes(dataset, base_classes, path)['annotations']
    boxes = [box for box in base if min(box['bbox'][2:]) >= 1]  # mmdet skips the others
    if (count := sum(not box['iscrowd'] for box in boxes)) < MIN_BOXES:
        raise ValueError(
            f'{path}: it has {count} boxes of base classes that are a pixel or more a side, and '
            f'{MIN_BOXES} are needed'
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
    """All that the stages may see of the data.

    Attributes:
        known: From :func:`known_objects`.
        known_file: Where that is written.
        folder: What the file names are relative to.
        config: OLN's, for its pipelines.
    """

    known: dict
    known_file: Path
    folder: Path
    config: Config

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

    @cached_property
    def _shapes(self) -> Tensor:
        boxes = [box for box in self.known['annotations'] if not box['iscrowd']]
        sides = torch.tensor([box['bbox'][2:] for box in boxes])
        return (sides / torch.tensor([self.sizes[box['image_id']] for box in boxes])).clamp(max=1)

    def check(self) -> None:
        """Decode every photo. Mending one later would change the inputs, and void the training."""
        for image_id, path in tqdm(self.paths.items(), 'checking', leave=False, disable=None):
            width, height = self.sizes[image_id]
            shape = read_image(path).shape[:2]
            CheckImageSize()(dict(img_path=path, ori_shape=shape, width=width, height=height))

    def background(self, image_id: ImageId, avoid: list, generator: torch.Generator) -> Tensor:
        """Draw a few boxes, in the shapes of base objects, away from the records in ``avoid``."""
        size = self.sizes[image_id]
        return random_background(
            self._shapes, box_tensor(avoid), size, BACKGROUND_PER_IMAGE, generator
        )

    def sample(self) -> list[ImageId]:
        """Return the images that the foreground estimator learns from, the same each time."""
        count = min(self.config.pseudo_labels.estimator.num_images, len(self.sizes))
        return random.Random(0).sample(list(self.sizes), count)

    def dataset(self, pipeline: list[dict], **options: Any) -> dict:
        """Return the config of a data set of these photos."""
        return dict(
            type='BaseNovelDataset',
            ann_file=str(self.known_file),
            data_prefix=dict(img=str(self.folder)),
            pipeline=pipeline,
            **options,
        )

    def answers(
        self,
        model: Any,
        ask: Callable[[Tensor, DetDataSample], Any],
        image_ids: Iterable[ImageId],
        title: str,
    ) -> Iterator[tuple[ImageId, Any]]:
        """Yield what ``ask`` makes of each image as ``model`` takes it, in the file's order."""
        wanted = set(image_ids)
        if not wanted:
            return
        indices = [index for index, image_id in enumerate(self.sizes) if image_id in wanted]
        load, *rest = self.config.test_dataloader.dataset.pipeline
        pipeline = [load, dict(type='CheckImageSize'), *rest]
        loader = dict(
            dataset=self.dataset(pipeline, indices=indices, test_mode=True),
            sampler=dict(type='DefaultSampler', shuffle=False),
            num_workers=self.config.test_dataloader.get('num_workers', 0),
        )
        batches = map(model.data_preprocessor, Runner.build_dataloader(loader))
        tasks = (Task('', (batch['inputs'], batch['data_samples'][0])) for batch in batches)
        with ImageLoop(count=wanted.__len__, title=title) as loop:
            for task, answer in loop.run(tasks, lambda image: ask(*image)):
                yield task.image[1].img_id, answer

    @torch.no_grad()
    def pool(self, model: Any, boxes: dict[ImageId, list[Tensor]]) -> list[Tensor]:
        """Pool the last map of ``model``'s backbone over groups of boxes in each of some images.

        Returns:
            For each group, the features of all its boxes, (N, C), in the order of ``boxes``.
        """
        centre = self.config.pseudo_labels.estimator.centre

        def ask(inputs: Tensor, sample: DetDataSample) -> Sequence[Tensor]:
            feature_map, groups = model.backbone(inputs)[-1][0].cpu(), boxes[sample.img_id]
            cells = torch.tensor(feature_map.shape[1:]) / torch.tensor(inputs.shape[2:])
            scale = (torch.tensor(sample.scale_factor) * cells.flip(0)).repeat(2).float()
            features = pool_boxes(feature_map, torch.cat(groups) * scale, centre)
            return features.split([len(group) for group in groups])

        pooled = dict(self.answers(model, ask, boxes, 'pooling'))
        return [torch.cat(group) for group in zip(*(pooled[i] for i in boxes), strict=True)]
