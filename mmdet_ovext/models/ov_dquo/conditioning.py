"""Which text each query is conditioned on."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from .scoring import LOGIT_SCALE
from .targets import Targets, overlaps


def near_unknown(boxes: Tensor, targets: Targets, iou_thr: float) -> Tensor:
    """Equation 6: mark the proposals, (B, Q, 4) cxcywh, that take the wildcard's text.

    An overlap with an unknown box decides, whatever base box a proposal overlaps too.
    """
    return ((overlaps(boxes, targets.boxes) > iou_thr) & targets.unknown[:, None]).any(dim=-1)


def cosine_boost(names: Sequence[str], factors: Mapping[str, float]) -> Tensor:
    """What to add to the cosines, (C,), to multiply some classes' softmax odds by a factor."""
    return torch.tensor([math.log(factors.get(name, 1)) / LOGIT_SCALE for name in names])
