"""COCO's and LVIS's matching of boxes to the ground truth, done once for all score thresholds.

Matching is greedy by score, so dropping low scores never changes the match of a box that stays.

Shapes: D boxes of a prompt, M of them near a true box, G true boxes, T IoU thresholds.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import hotcoco
import numpy as np

from ..formats import Answer, ImageId, is_lvis

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)

# Few enough that hotcoco's Python lists die young, before the garbage collector walks them.
_PROMPTS_PER_RUN = 32
_NO_OUTCOMES = np.zeros((len(IOU_THRESHOLDS), 0), dtype=bool)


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
        rows = defaultdict(list)
        for box in dataset['annotations']:
            rows[box['image_id'], box['category_id']].append((*box['bbox'], box['iscrowd']))
        tables = {prompt: np.array(found, dtype=np.float64) for prompt, found in rows.items()}
        self.boxes_xywh = {prompt: table[:, :4].copy() for prompt, table in tables.items()}
        self.crowd = {prompt: table[:, 4] > 0 for prompt, table in tables.items()}

    def is_positive(self, answer: Answer) -> bool:
        """Tell whether the class asked for has a box in the image."""
        return _prompt(answer) in self.boxes_xywh

    def count_objects(self, answers: Sequence[Answer]) -> Counter[int]:
        """Count, per category, the boxes that these prompts should find. Crowds are optional."""
        counts: Counter[int] = Counter()
        for answer in filter(self.is_positive, answers):
            counts[answer.category_id] += int(np.count_nonzero(~self.crowd[_prompt(answer)]))
        return +counts


@dataclass(frozen=True, slots=True)
class Match:
    """The outcome of the boxes of one prompt that count towards AP.

    Attributes:
        image_id: The image.
        category_id: The class asked for.
        scores: (D,) falling.
        near: (D,) whether a box overlaps a true one enough to be matched. The rest are false at
            every IoU threshold.
        true: (T, M) whether a near box is a true positive.
        false: (T, M) whether it is a false positive. A box that is neither is ignored.
    """

    image_id: ImageId
    category_id: int
    scores: np.ndarray
    near: np.ndarray
    true: np.ndarray
    false: np.ndarray


def match_answers(answers: Sequence[Answer], truth: GroundTruth) -> list[Match]:
    """Match the best ``truth.max_boxes`` boxes of each answer."""
    candidates = [_candidates(answer, truth) for answer in answers]
    contested = [(index, boxes) for index, (_, _, boxes) in enumerate(candidates) if len(boxes)]
    outcomes = {}
    for start in range(0, len(contested), _PROMPTS_PER_RUN):
        near_boxes = dict(contested[start : start + _PROMPTS_PER_RUN])
        outcomes.update(_match_near_boxes(answers, near_boxes, truth))
    matches = []
    for index, (answer, (scores, near, _)) in enumerate(zip(answers, candidates, strict=True)):
        true, false = outcomes.get(index, (_NO_OUTCOMES, _NO_OUTCOMES))
        if _prompt(answer) in truth.not_exhaustive:  # a stray box may be on an unlabelled object
            scores, near, false = scores[near], near[near], np.zeros_like(false)
        matches.append(Match(answer.image_id, answer.category_id, scores, near, true, false))
    return matches


def _prompt(answer: Answer) -> tuple[ImageId, int]:
    return answer.image_id, answer.category_id


def _candidates(answer: Answer, truth: GroundTruth) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the scores (D,) that count, which of them are near (D,), and those boxes (M, 4)."""
    scores = answer.scores[: truth.max_boxes]
    if not truth.is_positive(answer):
        return scores, np.zeros(len(scores), dtype=bool), np.empty((0, 4))
    assert answer.boxes_xywh is not None
    boxes = answer.boxes_xywh[: truth.max_boxes]
    if truth.is_lvis:  # its evaluator drops boxes without area, where COCO's counts them as false
        has_area = boxes[:, 2] * boxes[:, 3] > 0
        scores, boxes = scores[has_area], boxes[has_area]
    prompt = _prompt(answer)
    iou = hotcoco.primitives.bbox_iou(boxes, truth.boxes_xywh[prompt], truth.crowd[prompt])
    near = (iou >= IOU_THRESHOLDS[0]).any(axis=1)
    return scores, near, boxes[near]


def _match_near_boxes(
    answers: Sequence[Answer], near_boxes: dict[int, np.ndarray], truth: GroundTruth
) -> dict[int, tuple[np.ndarray, np.ndarray]]:
    """Return (true, false) by index of answer, from one run of hotcoco.

    It hands outcomes back as Python lists, which costs more than matching does; that is why it
    gets the near boxes only. Each prompt poses as an image of a one-class data set.
    """
    indices = list(near_boxes)
    prompts = [_prompt(answers[index]) for index in indices]
    owners = np.repeat(indices, [len(truth.crowd[prompt]) for prompt in prompts])
    objects = hotcoco.COCO.from_arrays(
        [{'id': index, 'width': 1, 'height': 1} for index in indices],
        [{'id': 1, 'name': 'prompted'}],
        owners,
        np.ones_like(owners),
        np.concatenate([truth.boxes_xywh[prompt] for prompt in prompts]),
        iscrowd=np.concatenate([truth.crowd[prompt] for prompt in prompts]),
    )
    owners = np.repeat(indices, [len(near_boxes[index]) for index in indices])
    falling = np.linspace(1, 0, len(owners))  # only the order matters, and this one has no ties
    boxes = np.concatenate(list(near_boxes.values()))
    found = np.column_stack([owners, boxes, falling, np.ones(len(owners))])

    evaluation = hotcoco.COCOeval(objects, objects.load_res(found), 'bbox')
    evaluation.params.area_rng = [[0, np.inf]]
    evaluation.params.area_rng_lbl = ['all']
    evaluation.params.max_dets = [truth.max_boxes]
    evaluation.evaluate()
    outcomes = {}
    for record in filter(None, evaluation.eval_imgs):
        matched, counted = np.array(record['dtMatched']), ~np.array(record['dtIgnore'])
        outcomes[record['image_id']] = matched & counted, ~matched & counted
    return outcomes
