"""How well two lists of detections in one picture agree."""

from typing import NamedTuple

import torch

from ..models.detections import Detections

MIN_SCORE = 1e-5  # ONNX Runtime's sigmoid is accurate to 1e-7, so lower scores rank at random
MAX_BOXES = 100  # of each list
SCORE_TOLERANCE = 2e-3  # relative
BOX_TOLERANCE = 1e-3  # of the picture's longer side
MAX_UNMATCHED = 0.05  # rounding can tip NMS or a top-k either way at a near tie


class Agreement(NamedTuple):
    """Counts are of both lists' boxes; errors are the largest among the matched boxes."""

    compared: int
    unmatched: int
    score_error: float
    box_error: float  # pixels

    @property
    def holds(self) -> bool:
        return self.unmatched <= MAX_UNMATCHED * self.compared


def compare_detections(
    first: Detections, second: Detections, *, side: float, score_thr: float = 0
) -> Agreement:
    """Find each list's best boxes in the other, with the same label and about the same score.

    Args:
        first: Best first.
        second: Likewise.
        side: The picture's longer side.
        score_thr: A box within the tolerance of it may be in only one list, and is not sought.
    """
    floor, errors = max(MIN_SCORE, score_thr * (1 + SCORE_TOLERANCE)), []
    for own, other in (first, second), (second, first):
        best = own.take(~(own.scores <= floor))  # a NaN is sought, and never found
        for box, score, label in zip(*(field[:MAX_BOXES] for field in best), strict=True):
            gaps = torch.stack([(other.scores - score).abs(), (other.bboxes - box).abs().amax(1)])
            limits = gaps.new_tensor([SCORE_TOLERANCE * score + 1e-6, BOX_TOLERANCE * side])
            close = gaps[:, (other.labels == label) & (gaps <= limits[:, None]).all(dim=0)]
            errors.append(close[:, close[1].argmin()].tolist() if close.numel() else None)
    matched = [[0.0, 0.0], *filter(None, errors)]
    return Agreement(len(errors), errors.count(None), *map(max, zip(*matched, strict=True)))
