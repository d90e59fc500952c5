"""Which text each query is conditioned on."""

import math
from collections.abc import Mapping, Sequence
from itertools import compress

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


def sample_classes(
    names: Sequence[str], targets: Targets, count: int
) -> tuple[tuple[str, ...], Targets]:
    """Keep a batch's own classes and fill up to ``count`` with others, drawn uniformly.

    A batch with more classes than that keeps them all. Labels, the wildcard's too, are renumbered.
    """
    kept = torch.zeros(len(names) + 1, dtype=torch.bool, device=targets.labels.device)
    kept[targets.labels[targets.valid]] = True
    kept[-1] = True  # the wildcard
    absent = torch.where(~kept)[0]
    missing = max(0, count + 1 - int(kept.sum()))
    kept[absent[torch.randperm(len(absent))[:missing]]] = True
    labels = (kept.cumsum(dim=0) - 1)[targets.labels] * targets.valid
    return tuple(compress(names, kept.tolist())), targets._replace(labels=labels)
