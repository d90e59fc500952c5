"""Figures of finished labels against held-out annotations. No stage reads them."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np
import torch

from ...evaluation.recall import HIT_IOU, auc, best_ious, share
from ...formats import ImageId
from ...formats.pseudo_labels import UnknownBox
from ...models.open_world import BACKGROUND_IOU
from .oln_photos import OLNPhotos
from .photos import annotated_boxes, box_tensor, by_image
from .stages import build_model, read_estimator

TIGHT_IOU = 0.75


def novel_objects(dataset: dict, novel_classes: Collection[str]) -> list[dict]:
    """Return the annotations of the novel classes, without crowds."""
    ids = {c['id'] for c in dataset['categories'] if c['name'] in novel_classes}
    return [b for b in dataset['annotations'] if b['category_id'] in ids and not b['iscrowd']]


def score_labels(
    labels: Sequence[UnknownBox], dataset: dict, novel_classes: Collection[str]
) -> dict[str, float | None]:
    """Count the labels on the images of ``dataset``, and score them if it has novel objects.

    ``recall`` is the share of novel objects with a label at IoU 0.5. A label is real if it reaches
    that IoU with any annotation, and background if it stays under 0.1 with all. ``precision`` is
    the share of real labels, and ``auc`` the chance that a real one outweighs a background one.
    """
    found, ids = by_image(labels), [image['id'] for image in dataset['images']]
    weights = np.array([box.weight for i in ids for box in found[i]])
    counts: dict = dict(boxes=len(weights), boxes_per_image=len(weights) / len(ids))
    novel = annotated_boxes(novel_objects(dataset, novel_classes))
    if not novel:
        return counts
    annotated = annotated_boxes(dataset['annotations'])
    reached, placed = _overlaps(novel, found, ids), _overlaps(found, annotated, ids)
    real, background = weights[placed >= HIT_IOU], weights[placed < BACKGROUND_IOU]
    return dict(
        counts,
        novel_objects=len(reached),
        recall=share(reached >= HIT_IOU),
        recall_75=share(reached >= TIGHT_IOU),
        real_boxes=len(real),
        background_boxes=len(background),
        precision=share(placed >= HIT_IOU),
        auc=auc(real, background),
    )


def training_recall(labels: Sequence[UnknownBox], dataset: dict, known: dict) -> float | None:
    """Return the AR50 of Table 5a: the share of all objects that training has a box for.

    An object of any class counts, but no crowd. It needs a base box of ``known``, or one of
    ``labels``, at IoU 0.5. With no labels this is the table's first row.
    """
    objects, boxes = (
        annotated_boxes(box for box in x['annotations'] if not box['iscrowd'])
        for x in (dataset, known)
    )
    for label in labels:
        boxes[label[0]].append(label)
    return share(_overlaps(objects, boxes, [image['id'] for image in dataset['images']]) >= HIT_IOU)


def score_rounds(
    labels: Mapping[int, Sequence[UnknownBox]],
    dataset: dict,
    known: dict,
    novel_classes: Collection[str],
) -> dict:
    """Return the report's ``rounds`` and, if there are novel objects, the AR50 before the first."""
    rounds: list[dict] = [
        dict(round=n, **score_labels(x, dataset, novel_classes)) for n, x in labels.items()
    ]
    if 'recall' not in rounds[0]:
        return dict(rounds=rounds)
    for row in rounds:
        row['ar50'] = training_recall(labels[row['round']], dataset, known)
    return dict(rounds=rounds, ar50_without_labels=training_recall([], dataset, known))


def _overlaps(these: dict, those: dict, image_ids: Sequence[ImageId]) -> np.ndarray:
    """Return the largest IoU of each of ``these`` with ``those`` of its image."""
    pairs = ((box_tensor(these[i]).numpy(), box_tensor(those[i]).numpy()) for i in image_ids)
    return np.concatenate([best_ious(*pair) for pair in pairs])


def score_estimator(
    photos: OLNPhotos, estimator_file: Path, dataset: dict, novel_classes: Collection[str]
) -> dict[str, float | None]:
    """Return the AUC of base and of novel objects against random boxes far from all annotations."""
    annotated = annotated_boxes(dataset['annotations'])
    novel = annotated_boxes(novel_objects(dataset, novel_classes))
    generator = torch.Generator().manual_seed(1)  # not the boxes that the estimator was fitted to
    boxes = {
        i: [
            box_tensor(photos.objects[i]),
            box_tensor(novel[i]),
            photos.background(i, annotated[i], generator),
        ]
        for i in photos.sample()
    }
    estimator = read_estimator(estimator_file)
    base, held_out, empty = (estimator(x).numpy() for x in photos.pool(build_model(photos), boxes))
    return dict(base=auc(base, empty), novel=auc(held_out, empty))
