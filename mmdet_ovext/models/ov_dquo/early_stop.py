"""Detections from only those boxes that can affect them.

Naming a box with CLIP is most of the work of inference. No score of a box exceeds its match
probability, and in NMS only higher scores suppress lower ones. So a box whose match probability is
below the threshold, or below the last score of a full answer, need not be named.
"""

from collections.abc import Callable
from functools import partial

import torch
from mmengine.structures import InstanceData
from torch import Tensor
from torchvision.ops import box_iou

from .scoring import select_detections, vote

BOXES_PER_ROUND = 256  # of each prompt, between two runs of NMS


def detect_lazily(
    boxes: Tensor,
    match: Tensor,
    classify: Callable[[Tensor], Tensor],
    num_classes: int,
    *,
    score_thr: float,
    iou_thr: float,
    max_boxes: int,
    vote_iou_thr: float | None = None,
) -> list[InstanceData]:
    """Give each prompt what :func:`select_detections` and :func:`vote` give on all its boxes.

    Args:
        boxes: xyxy, (P, Q, 4).
        match: The factor of each box's scores, (P, Q).
        classify: Gives the class probabilities, (K, C), of the K boxes that a (P, Q) mask marks.
        num_classes: C.
        score_thr: A score must be above this.
        iou_thr: Of NMS.
        max_boxes: The size of a full answer.
        vote_iou_thr: Of box voting, or ``None`` for none.
    """
    scores = match.new_zeros(*match.shape, num_classes)
    named = torch.zeros_like(match, dtype=torch.bool)

    def name(chosen: Tensor) -> None:
        if chosen.any():
            scores[chosen] = match[chosen][:, None] * classify(chosen)
            named[chosen] = True

    select = partial(select_detections, score_thr=score_thr, iou_thr=iou_thr, max_boxes=max_boxes)
    needed = ~(match < score_thr)  # a NaN is needed, so that callers see it
    while True:
        name(_best(match, needed & ~named))
        answers = [select(boxes[p, rows], scores[p, rows]) for p, rows in enumerate(named)]
        bars = [a.scores[-1].item() if len(a) == max_boxes else score_thr for a in answers]
        needed = ~(match < match.new_tensor(bars)[:, None])
        if not (needed & ~named).any():
            break

    if vote_iou_thr:
        ious = [box_iou(a.bboxes, row) for a, row in zip(answers, boxes, strict=True)]
        name(torch.stack([(iou > vote_iou_thr).any(dim=0) for iou in ious]) & ~named)
        for answer, row, row_scores in zip(answers, boxes, scores, strict=True):
            answer.bboxes = vote(answer.bboxes, row, row_scores.T[answer.labels], vote_iou_thr)
    return answers


def _best(match: Tensor, waiting: Tensor) -> Tensor:
    """Narrow a (P, Q) mask to one round of each prompt's best matches."""
    order = match.masked_fill(~waiting, -1).argsort(dim=1, descending=True)
    return waiting.scatter(1, order[:, BOXES_PER_ROUND:], False)
