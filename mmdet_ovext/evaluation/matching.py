"""COCO's and LVIS's matching of boxes to the ground truth, done once for all score thresholds.

Matching is greedy by score, so dropping low scores never changes the match of a box that stays.

Shapes: M boxes near a true box, E pairs of such a box and a true one, T IoU thresholds.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise

import hotcoco
import numpy as np

from ..formats import Answer, Prompt, is_lvis

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)


class GroundTruth:
    """The boxes of a COCO or LVIS data set, looked up by (image id, category id)."""

    def __init__(self, dataset: dict) -> None:
        self.is_lvis = is_lvis(dataset)
        self.max_boxes = 300 if self.is_lvis else 100  # per prompt, for AP only
        self.not_exhaustive = {
            (image['id'], category_id)
            for image in dataset['images']
            for category_id in image.get('not_exhaustive_category_ids', ())
        }
        self.frequency = {  # 'r', 'c' or 'f': rare, common or frequent
            category['id']: category['frequency']
            for category in dataset['categories']
            if self.is_lvis and 'frequency' in category
        }
        grouped = defaultdict(list)
        for box in dataset['annotations']:
            grouped[box['image_id'], box['category_id']].append(box)
        ordered = [box for boxes in grouped.values() for box in boxes]
        numbers = chain.from_iterable([box['bbox'] for box in ordered])
        table = np.fromiter(numbers, np.float64).reshape(-1, 4)
        crowd = np.array([box['iscrowd'] for box in ordered], dtype=bool)
        ends = np.cumsum([0, *map(len, grouped.values())]).tolist()
        spans = dict(zip(grouped, pairwise(ends), strict=True))
        self.boxes_xywh = {prompt: table[start:end] for prompt, (start, end) in spans.items()}
        self.crowd = {prompt: crowd[start:end] for prompt, (start, end) in spans.items()}
        singles = np.diff(np.cumsum(np.r_[0, ~crowd])[ends]).tolist()  # crowds need not be found
        self.num_objects: Counter[Prompt] = Counter(dict(zip(grouped, singles, strict=True)))

    def is_positive(self, answer: Answer) -> bool:
        """Tell whether the class asked for has a box in the image."""
        return (answer.image_id, answer.category_id) in self.boxes_xywh

    def slim(self, answer: Answer) -> Answer:
        """Drop a negative prompt's boxes, since only their scores count."""
        return answer if self.is_positive(answer) else replace(answer, boxes_xywh=None)

    def count_objects(self, answers: Sequence[Answer]) -> Counter[int]:
        """Count, per category, the boxes that these prompts should find."""
        counts: Counter[int] = Counter()
        for answer in answers:
            counts[answer.category_id] += self.num_objects[answer.prompt]
        return +counts


@dataclass(frozen=True)
class Matches:
    """The boxes that overlap a true one enough to be matched. No other box ever is.

    Attributes:
        answers: (M,) the index of each box's answer, rising.
        places: (M,) its index within that answer.
        true: (T, M) whether it finds an object.
        on_crowd: (T, M) whether it finds none but lies on a crowd, which is no error.
    """

    answers: np.ndarray
    places: np.ndarray
    true: np.ndarray
    on_crowd: np.ndarray


def match_answers(answers: Sequence[Answer], truth: GroundTruth) -> Matches:
    """Match the best ``truth.max_boxes`` boxes of each answer."""
    owners, places, objects, ious, crowd = _overlapping_pairs(answers, truth)  # each (E,)
    first = np.diff(owners * truth.max_boxes + places, prepend=-1) > 0  # of the pairs of a box
    boxes = np.cumsum(first) - 1
    turns = boxes - boxes[np.searchsorted(owners, owners)]  # the box's rank in its own prompt

    # Prompts share no object, so in turn n every prompt's n-th box chooses at once. It takes the
    # last free object in this order, as in pycocotools: no crowd, highest IoU, latest in the file.
    # Complex numbers sort by their real part first, and these are nearly in order already.
    order = np.argsort(boxes + 1j * (ious - crowd), kind='stable')
    order = order[np.argsort(turns[order].astype(np.int16), kind='stable')]
    ends = np.cumsum(np.bincount(turns)).tolist()
    taken = np.zeros((len(IOU_THRESHOLDS), objects.max(initial=0) + 1), dtype=bool)
    true, on_crowd = np.zeros((2, len(IOU_THRESHOLDS), np.count_nonzero(first)), dtype=bool)
    for start, end in pairwise([0, *ends]):
        pairs = order[start:end]
        free = (ious[pairs] >= IOU_THRESHOLDS[:, None]) & ~taken[:, objects[pairs]]  # (T, pairs)
        offers = free * np.arange(1, len(pairs) + 1)
        best = np.maximum.reduceat(offers, np.flatnonzero(np.diff(boxes[pairs], prepend=-1)), 1)
        levels, choosers = np.nonzero(best)
        chosen = pairs[best[levels, choosers] - 1]
        single = ~crowd[chosen]
        taken[levels, objects[chosen]] = true[levels, boxes[chosen]] = single
        on_crowd[levels, boxes[chosen]] = ~single
    return Matches(owners[first], places[first], true, on_crowd)


def _overlapping_pairs(answers: Sequence[Answer], truth: GroundTruth) -> tuple[np.ndarray, ...]:
    """Return each pair's answer, place in it, object, IoU and whether the object is a crowd."""
    owners, cells, ious, crowds = [], [np.zeros(0, int)], [np.zeros(0)], [np.zeros(0, bool)]
    for index, answer in enumerate(answers):
        if (crowd := truth.crowd.get(answer.prompt)) is None or not len(answer.scores):
            continue
        assert answer.boxes_xywh is not None
        boxes, objects = answer.boxes_xywh[: truth.max_boxes], truth.boxes_xywh[answer.prompt]
        table = hotcoco.primitives.bbox_iou(boxes, objects, crowd).ravel()
        [near] = (table >= IOU_THRESHOLDS[0]).nonzero()
        owners.append(index)
        cells.append(near)
        ious.append(table[near])
        crowds.append(crowd)
    prompts = np.repeat(np.arange(len(owners)), [len(near) for near in cells[1:]])  # (E,)
    starts = np.cumsum([len(crowd) for crowd in crowds])  # of each prompt's objects
    places, columns = np.divmod(np.concatenate(cells), np.diff(starts)[prompts])
    columns += starts[prompts]
    owner_of = np.array(owners, dtype=int)
    return owner_of[prompts], places, columns, np.concatenate(ious), np.concatenate(crowds)[columns]
