"""The scores that a detector gives to base objects, novel objects and background.

These are the distributions of Figures 3 and 5 of OV-DQUO (arXiv 2405.17913), which does not define
them. An object's score is that of the box that AP50 matches to it, or 0 if there is none. A
background box has an IoU under 0.5 with every annotated object, of whatever class.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import hotcoco
import numpy as np
from terminaltables import AsciiTable

from ..formats import Answer, ImageId
from .matching import IOU_THRESHOLDS, GroundTruth, match_answers

BIN_EDGES = np.arange(21) / 20
SPLITS = ('base', 'novel')
AVERAGES = ('mean', 'median', 'class_mean')


@dataclass
class ClassScores:
    """What a detector made of one class, over all images."""

    found: list[float] = field(default_factory=list)
    missed: int = 0
    background: list[float] = field(default_factory=list)


def collect_scores(
    answers: Mapping[tuple[ImageId, int], Answer], dataset: dict
) -> defaultdict[int, ClassScores]:
    """Sort the boxes of ``answers``, by (image id, category id), into objects and background.

    Repeated boxes, boxes of the wrong class and boxes inside a crowd are neither. On LVIS, nor are
    those of a class that the image was not fully checked for.
    """
    truth = GroundTruth(dataset)
    classes: defaultdict[int, ClassScores] = defaultdict(ClassScores)
    positive = [answers.get(prompt) or Answer.from_rows(*prompt, []) for prompt in truth.boxes_xywh]
    matches = match_answers(positive, truth)
    hits = matches.true[0]
    for index, place in zip(matches.answers[hits], matches.places[hits], strict=True):
        classes[positive[index].category_id].found.append(float(positive[index].scores[place]))
    for category_id, count in truth.count_objects(positive).items():
        classes[category_id].missed = count - len(classes[category_id].found)

    rows = defaultdict(list)
    for box in dataset['annotations']:
        rows[box['image_id']].append((*box['bbox'], box['iscrowd']))
    objects = {image_id: np.array(found, dtype=np.float64) for image_id, found in rows.items()}
    checked = set(truth.boxes_xywh) - truth.not_exhaustive
    checked |= {(i['id'], c) for i in dataset['images'] for c in i.get('neg_category_ids', ())}
    for (image_id, category_id), answer in answers.items():
        if not truth.is_lvis or (image_id, category_id) in checked:
            classes[category_id].background += _background(answer, objects.get(image_id)).tolist()
    return classes


def _background(answer: Answer, objects: np.ndarray | None) -> np.ndarray:
    """Return the scores of the boxes that are on none of ``objects``, (G, 5) xywh and crowd."""
    if objects is None:
        return answer.scores
    assert answer.boxes_xywh is not None
    iou = hotcoco.primitives.bbox_iou(answer.boxes_xywh, objects[:, :4].copy(), objects[:, 4] > 0)
    return answer.scores[(iou < IOU_THRESHOLDS[0]).all(axis=1)]


def summarise(splits: Mapping[str, Mapping[str, ClassScores]]) -> dict:
    """Turn the scores of the ``base`` and ``novel`` classes, by name, into one model's figures."""
    summary: dict = {split: _objects(list(splits[split].values())) for split in SPLITS}
    named = [(split, *item) for split in SPLITS for item in splits[split].items()]
    summary['background'] = _boxes([score for *_, scores in named for score in scores.background])
    summary['classes'] = {
        name: dict(split=split, objects=_objects([scores]), background=_boxes(scores.background))
        for split, name, scores in named
    }
    for split in SPLITS:
        means = [summary['classes'][name]['objects']['mean'] for name in splits[split]]
        summary[split]['class_mean'] = _statistics([m for m in means if m is not None])['mean']
    summary['gap'] = {}
    for key in AVERAGES:
        base, novel = (summary[split][key] for split in SPLITS)
        summary['gap'][key] = None if None in (base, novel) else base - novel
    return summary


def _objects(classes: Sequence[ClassScores]) -> dict:
    found = [score for scores in classes for score in scores.found]
    missed = sum(scores.missed for scores in classes)
    return dict(_statistics(found + [0.0] * missed), missed=missed, histogram=_histogram(found))


def _boxes(scores: list[float]) -> dict:
    return dict(_statistics(scores), histogram=_histogram(scores))


def _statistics(scores: list[float]) -> dict:
    if not scores:
        return dict(count=0, mean=None, median=None)
    return dict(count=len(scores), mean=float(np.mean(scores)), median=float(np.median(scores)))


def _histogram(scores: list[float]) -> list[int]:
    return np.histogram(scores, BIN_EDGES)[0].tolist()


def format_confidence(report: dict) -> str:
    """Tabulate the overall figures of each model in ``report['models']``."""

    def number(value: float | None) -> str:
        return '-' if value is None else f'{value:.3f}'

    rows: list[list] = [['model', 'scores of', 'count', 'missed', *AVERAGES]]
    for name, model in report['models'].items():
        for group in (*SPLITS, 'gap', 'background'):
            counts = (model[group].get(key, '-') for key in ('count', 'missed'))
            rows.append([name, group, *counts, *(number(model[group].get(k)) for k in AVERAGES)])
    return AsciiTable(rows).table
