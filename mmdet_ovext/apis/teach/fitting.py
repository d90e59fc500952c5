"""One name's lesson, and what it gains on pictures that it was not fitted to."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from mmdet.structures.bbox import bbox_overlaps
from torch import Tensor
from torchvision.ops import box_convert, box_iou

from ...evaluation.average_precision import Ranking
from ...evaluation.matching import GroundTruth
from ...formats import Answer
from ...models.detections import Detections
from ...models.owl.detector import OwlDetector
from ...models.owl.image_network import TokenFeatures
from ...models.owl.teaching import Example, Lesson, teach
from .photos import Boxes, Encoded

FOLDS = 5


class _Picture(NamedTuple):
    example: Example
    is_empty: bool  # given as such, and not only without a box of this name


def fit_lesson(
    model: OwlDetector, name: str, encoded: Encoded, score_thr: float
) -> tuple[Lesson, dict]:
    """Fit a name to all the pictures, and cross-validate that.

    Returns:
        The lesson, and pairs of a figure before and after teaching, or None where too few pictures
        allow none: ``ap50`` on the labelled photos, and ``alarms``, the number of empty pictures
        with a box above ``score_thr``. Each picture is scored by a lesson that has not seen it.
    """
    [query] = (x.cpu() for x in model.embed_names([name]))
    pictures = [
        _Picture(_example(x, boxes[name]), False) for x, boxes in encoded.labelled if name in boxes
    ]
    nothing = torch.zeros(0, 4), torch.zeros(0, dtype=torch.long)
    pictures += [_Picture(Example(features, *nothing), True) for features in encoded.empty]

    def fit(some: Sequence[_Picture]) -> Lesson:
        return teach({name: query}, [picture.example for picture in some])[name]

    lesson, folds = fit(pictures), _folds([len(x.example.boxes) > 0 for x in pictures])
    before: list[Detections] = []
    after: list[Detections] = []
    held: list[_Picture] = []
    for fold in range(max(folds) + 1):
        own = fit([picture for picture, f in zip(pictures, folds, strict=True) if f != fold])
        for picture in (picture for picture, f in zip(pictures, folds, strict=True) if f == fold):
            held.append(picture)
            before.append(model.detect(picture.example.features, [query]))
            after.append(model.detect(picture.example.features, [query], [own]))
    figures = [_figures(held, answers, score_thr) for answers in (before, after)]
    pairs = {key: [x[key] for x in figures] for key in ('ap50', 'alarms')}
    return lesson, {key: None if None in pair else pair for key, pair in pairs.items()}


def _example(features: TokenFeatures, boxes: Boxes) -> Example:
    """Leave out the tokens on a crowd, which are neither objects nor background."""
    on_crowd = (bbox_overlaps(features.boxes, boxes.crowds, 'iof') > 0.5).any(dim=1)
    kept = ~on_crowd | (box_iou(features.boxes, boxes.objects) > 0.5).any(dim=1)
    kept[0] |= ~kept.any()  # a photo needs a token
    labels = torch.zeros(len(boxes.objects), dtype=torch.long)
    return Example(TokenFeatures(*(x[kept] for x in features)), boxes.objects, labels)


def _folds(has_object: Sequence[bool]) -> list[int]:
    """Cut the pictures with objects, and those without, into runs: neighbours are often alike.

    The only picture of its kind is never held out, and gets -1.
    """
    folds = np.full(len(has_object), -1)
    for kind in (np.array(has_object), np.logical_not(has_object)):
        if (count := int(kind.sum())) > 1:
            folds[kind] = np.arange(count) * min(FOLDS, count) // count
    return folds.tolist()


def _figures(pictures: Sequence[_Picture], found: Sequence[Detections], score_thr: float) -> dict:
    truths, answers, alarms = [], [], []
    for number, (picture, boxes) in enumerate(zip(pictures, found, strict=True)):
        if picture.is_empty:
            alarms.append(bool((boxes.scores > score_thr).any()))
            continue
        ids = dict(image_id=number, category_id=1, iscrowd=0)
        truths += [dict(ids, bbox=box) for box in _xywh(picture.example.boxes).tolist()]
        rows = torch.column_stack([_xywh(boxes.bboxes.clamp(0, 1)), boxes.scores])
        answers.append(Answer.from_rows(number, 1, rows.numpy()))
    ap50 = None
    if truths:
        truth = GroundTruth(dict(images=[], categories=[], annotations=truths))
        ap50 = float(Ranking(answers, truth).average_precision()[0, 0, 0])
    return dict(ap50=ap50, alarms=sum(alarms) if alarms else None)


def _xywh(boxes: Tensor) -> Tensor:
    return box_convert(boxes, 'xyxy', 'xywh')
