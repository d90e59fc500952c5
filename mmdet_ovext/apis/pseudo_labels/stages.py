"""The steps of one round of OLN. Each writes one file, whole or not at all."""

import copy
import itertools
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine.logging import MMLogger
from mmengine.model import revert_sync_batchnorm
from mmengine.runner import Runner, set_random_seed
from mmengine.structures import InstanceData
from torch import Tensor

from ...checkpoints import latest_checkpoint, load_weights, read_state_dict
from ...formats import ImageId
from ...formats.pseudo_labels import Proposal, UnknownBox, write_proposals, write_pseudo_labels
from ...models.open_world import ForegroundEstimator, ProposalFilter
from ...storage import atomic_write
from ..inference.devices import usable_device
from .oln_photos import OLNPhotos
from .photos import box_tensor, by_image

IMAGES_AT_ONCE = 1000  # whose pooled features are held in memory while weighing


def build_model(photos: OLNPhotos, weights: Path | None = None) -> Any:
    """Return OLN, ready to run: with ``weights``, or else as it is before any training."""
    set_random_seed(0)
    MMLogger.get_instance(uuid.uuid4().hex, log_level='WARNING')  # or every weight is listed
    model = revert_sync_batchnorm(MODELS.build(photos.config.model))
    if start := weights or photos.config.get('load_from'):
        load_weights(model, start)
    else:
        model.init_weights()
    return model.to(usable_device(None, 'fp32')).eval()


def train(photos: OLNPhotos, labels: Path | None, start: Path | None, out: Path) -> None:
    """Train OLN on the base boxes and ``labels``, going on from the last epoch saved, if any.

    With ``start``, the weights of the round before, the config's ``later_rounds`` apply.
    """
    config = copy.deepcopy(photos.config)
    if start:
        config.merge_from_dict(dict(config.pseudo_labels.later_rounds, load_from=str(start)))
    config.train_dataloader.dataset = photos.dataset(
        config.train_dataloader.dataset.pipeline,
        pseudo_file=labels and str(labels),
        filter_cfg=dict(filter_empty_gt=True),
    )
    for mode, part in itertools.product(('val', 'test'), ('cfg', 'dataloader', 'evaluator')):
        config[f'{mode}_{part}'] = None
    # mmengine shares a run's counters, log and visualizer with any earlier one of the same name.
    name = config.visualizer.name = uuid.uuid4().hex
    config.update(work_dir=str(out.parent / 'training'), experiment_name=name)
    if saved := latest_checkpoint(config.work_dir):
        config.update(load_from=saved, resume=True)
    _save(Runner.from_cfg(config).train().state_dict(), out)


@torch.no_grad()
def propose(photos: OLNPhotos, weights: Path, out: Path) -> None:
    """Write OLN's boxes that pass the filters, and rank among the best of the data set."""
    model, settings = build_model(photos, weights), photos.config.pseudo_labels

    def ask(inputs: Tensor, sample: DetDataSample) -> InstanceData:
        return model.predict(inputs, [sample])[0].pred_instances.cpu()

    answers = photos.answers(model, ask, photos.sizes, 'proposing')
    detections = ((image_id, found.bboxes, found.scores) for image_id, found in answers)
    kept = sorted(_filtered(photos, detections, settings.filter), key=lambda box: -box.score)
    write_proposals(out, kept[: round(settings.boxes_per_image * len(photos.sizes))])


def filter_seeds(photos: OLNPhotos, seeds: list[Proposal], out: Path) -> None:
    """Write the seed boxes that pass the filters."""
    settings = photos.config.pseudo_labels
    groups = (
        (image_id, box_tensor(boxes), torch.tensor([float(box.score) for box in boxes]))
        for image_id, boxes in by_image(seeds).items()
    )
    options = dict(settings.filter, max_per_image=settings.seeds_per_image)
    write_proposals(out, _filtered(photos, groups, options))


def _filtered(
    photos: OLNPhotos, groups: Iterable[tuple[ImageId, Tensor, Tensor]], options: dict
) -> Iterator[Proposal]:
    keep = ProposalFilter(**options)
    for image_id, *found in groups:
        known = box_tensor(photos.occupied[image_id])
        boxes, scores = keep(found[0], found[1], known, photos.sizes[image_id])
        for box, score in zip(boxes.tolist(), scores.tolist(), strict=True):
            yield Proposal(image_id, box, score)


def fit_estimator(photos: OLNPhotos, proposals: list[Proposal], out: Path) -> None:
    """Fit the foreground estimator, on features that no training on base classes has touched."""
    unknown, generator = by_image(proposals), torch.Generator().manual_seed(0)
    boxes = {
        i: [
            box_tensor(photos.objects[i]),
            box_tensor(unknown[i]),
            photos.background(i, photos.occupied[i] + unknown[i], generator),
        ]
        for i in photos.sample()
    }
    known, proposed, background = photos.pool(build_model(photos), boxes)
    rank = photos.config.pseudo_labels.estimator.rank
    _save(ForegroundEstimator.fit(known, proposed, background, rank)._asdict(), out)


def read_estimator(path: Path) -> ForegroundEstimator:
    return ForegroundEstimator(**read_state_dict(path))


def weigh(photos: OLNPhotos, proposals: list[Proposal], estimator_file: Path, out: Path) -> None:
    """Write the proposals with their foreground weights, as pseudo labels."""
    model, estimator = build_model(photos), read_estimator(estimator_file)
    groups, labels = list(by_image(proposals).items()), []
    for start in range(0, len(groups), IMAGES_AT_ONCE):
        some = dict(groups[start : start + IMAGES_AT_ONCE])
        [features] = photos.pool(model, {i: [box_tensor(boxes)] for i, boxes in some.items()})
        weighed = zip(itertools.chain(*some.values()), estimator(features).tolist(), strict=True)
        labels += [UnknownBox(box.image_id, box.box, weight) for box, weight in weighed]
    write_pseudo_labels(out, labels)


def _save(tensors: dict[str, Tensor], path: Path) -> None:
    with atomic_write(path) as file:
        torch.save(tensors, file)
