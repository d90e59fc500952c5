"""The photos as OLN and the foreground estimator take them."""

import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from mmdet.structures import DetDataSample
from mmengine.config import Config
from mmengine.runner import Runner
from torch import Tensor

from ...formats import ImageId
from ...models.open_world import pool_boxes, random_background
from ..inference.loop import ImageLoop, Task
from .photos import Photos, box_tensor

BACKGROUND_PER_IMAGE = 3


@dataclass
class OLNPhotos(Photos):
    """Photos with an OLN ``config``, whose pipelines load them."""

    config: Config

    @cached_property
    def _shapes(self) -> Tensor:
        boxes = [box for box in self.known['annotations'] if not box['iscrowd']]
        sides = torch.tensor([box['bbox'][2:] for box in boxes])
        return (sides / torch.tensor([self.sizes[box['image_id']] for box in boxes])).clamp(max=1)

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
