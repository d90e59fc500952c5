"""An OWL model as the proposer: one pass over the photos, with a general vocabulary."""

import json
import logging
from collections.abc import Collection, Iterator
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from mmengine.structures import InstanceData
from torch import Tensor
from torchvision.ops import box_area

from ...formats import FilePath, ImageId
from ...formats.pseudo_labels import UnknownBox, write_pseudo_labels
from ...media.images import read_image
from ...models.open_world import ProposalFilter
from ...models.open_world.vocabulary import embed_vocabulary, propose_objects
from ...models.ov_dquo.detector import GENERAL_NAMES
from ...ops.nms import class_nms
from ...storage import Journal, hash_json
from ..inference.loaded_model import LoadedModel
from ..inference.loop import ImageLoop, Task
from ..inference.tiles import Window, merge_views, tile_windows
from .folder import JOURNAL, LABELS
from .photos import Photos, box_tensor
from .settings import read_owl_settings

logger = logging.getLogger(__name__)


class OwlProposer:
    """Takes for an object whatever the model finds under one of LVIS's names.

    It sees no class name of the data set, base or novel.

    Args:
        photos: What to label.
        out: The output folder.
        model: A model's name, or a config, which may have ``pseudo_labels`` settings.
    """

    def __init__(self, photos: Photos, out: Path, model: FilePath) -> None:
        self.photos, self.out = photos, out
        self.settings = read_owl_settings(model)  # refuses other models before any download
        self.loaded = LoadedModel(model)
        self.name = type(self.loaded.model).__name__

    def fingerprint(self) -> dict[str, str]:
        """Hash all that the labels depend on apart from the data, and no path."""
        model = self.loaded.fingerprint
        return {
            'config': hash_json([model['config'], self.settings, GENERAL_NAMES]),
            'initial weights': model['weights'],
            'seeds': hash_json(None),
        }

    def run(self) -> dict[int, Path]:
        """Write the labels, unless they are there, and return their file as that of round 1."""
        path = self.out / LABELS
        if path.exists():
            logger.info('%s: kept', LABELS)
        else:
            with Journal(self.out / JOURNAL, self.fingerprint()) as journal:
                done, total = len(journal), len(self.photos.paths)
                logger.info('%s: started, with %d of %d photos done', LABELS, done, total)
                write_pseudo_labels(path, list(self._labels(journal)))
                journal.finish()
        return {1: path}

    def own_figures(self, dataset: dict, novel: Collection[str]) -> dict:
        """Return nothing: it has no foreground estimator to score."""
        return {}

    def _labels(self, journal: Journal) -> Iterator[UnknownBox]:
        tasks = [Task(json.dumps(image_id), image_id) for image_id in self.photos.paths]
        with ImageLoop(journal, tasks.__len__, 'proposing') as loop:
            for task, answer in loop.run(tasks, self._ask):
                yield from (UnknownBox(task.image, *row) for row in json.loads(answer))

    @cached_property
    def _queries(self) -> Tensor:
        return embed_vocabulary(self.loaded.model, GENERAL_NAMES)

    def _ask(self, image_id: ImageId) -> bytes:
        """Return a photo's unknown boxes and their weights, as JSON."""
        image, size = read_image(self.photos.paths[image_id]), self.photos.sizes[image_id]
        windows = tile_windows(*size, self.settings['tile_side'] * max(size))
        found = [self._propose(image, window) for window in windows]
        views = torch.cat([torch.full([len(scores)], n) for n, (_, scores) in enumerate(found)])
        boxes, scores = (torch.cat(field) for field in zip(*found, strict=True))
        # A large box in a tile is a piece of an object, or one that the whole photo shows as well.
        small = box_area(boxes) <= self.settings['max_tile_area'] * size[0] * size[1]
        order = scores.argsort(descending=True, stable=True)
        order = order[(small | (views == 0))[order]]
        # With a label of its own, no box is taken for a part of another.
        ranked = InstanceData(
            bboxes=boxes[order], scores=scores[order], labels=order, views=views[order]
        )
        kept, boxes = merge_views(ranked, windows, any_name=True)

        known = box_tensor(self.photos.occupied[image_id])
        keep = ProposalFilter(**self.settings['filter'])
        boxes, scores = keep(boxes, scores[order[kept]], known, size)
        weights = (scores / self.settings['full_weight_score']).clamp(max=1)
        return json.dumps(list(zip(boxes.tolist(), weights.tolist(), strict=True))).encode()

    def _propose(self, image: np.ndarray, window: Window) -> tuple[Tensor, Tensor]:
        """Return the boxes in one window, in pixels of the photo, and their scores, after NMS."""
        left, top, right, bottom = window
        pixels = np.ascontiguousarray(image[top:bottom, left:right])
        inputs, sample = self.loaded.prepare(pixels, GENERAL_NAMES[:1])  # any name will do
        with self.loaded.running():
            features = self.loaded.model.token_features(inputs, sample)
            boxes, scores = (x.cpu() for x in propose_objects(features, self._queries))
        if not (boxes.isfinite().all() and scores.isfinite().all()):
            raise ValueError(
                f'{self.loaded.settings["weights"]}: the model gave NaN scores or boxes'
            )
        sides, corner = torch.tensor([[right - left, bottom - top] * 2, [left, top] * 2])
        boxes = boxes.clamp(0, 1) * sides + corner
        floor, iou = self.settings['score_thr'], self.settings['filter']['nms_iou']
        kept = class_nms(boxes, scores, floor=floor, iou=iou, limit=len(scores))
        return boxes[kept], scores[kept]
