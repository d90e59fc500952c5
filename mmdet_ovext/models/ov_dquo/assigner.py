"""Hungarian matching in which a target pairs only with queries of its own text."""

import numpy as np
import torch
import torch.nn.functional as F
from mmdet.registry import TASK_UTILS
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from .targets import Targets, overlaps

FORBIDDEN = 99.0  # above any real cost


def focal_cost(logits: Tensor, alpha: float = 0.25, gamma: float = 2.0) -> Tensor:
    """What the focal loss rises by when a query turns from a negative into a positive."""
    p = logits.sigmoid()
    positive = alpha * (1 - p) ** gamma * F.softplus(-logits)
    negative = (1 - alpha) * p**gamma * F.softplus(logits)
    return positive - negative


@TASK_UTILS.register_module()
class ConditionalAssigner:
    """Equations 7 and 8, as one masked problem per image, the way the release solves them.

    Args:
        match_weight: Of the focal cost of the match logit.
        l1_weight: Of the L1 distance between boxes.
        giou_weight: Of their negative GIoU.
    """

    def __init__(
        self, *, match_weight: float = 2.0, l1_weight: float = 5.0, giou_weight: float = 2.0
    ) -> None:
        self.match_weight = match_weight
        self.l1_weight = l1_weight
        self.giou_weight = giou_weight

    @torch.no_grad()
    def assign(
        self,
        logits: Tensor,
        boxes: Tensor,
        targets: Targets,
        query_labels: Tensor | None = None,
        *,
        repeats: int = 1,
    ) -> Targets:
        """Return each query's target, (L, B, Q), for all layers at once.

        Args:
            logits: Match logits, (L, B, Q).
            boxes: Predictions, (L, B, Q, 4) cxcywh.
            targets: What to match them to.
            query_labels: The text of each query, (B, Q). A target that no query of its text
                comes near (GIoU above 0) stays unmatched. ``None`` allows every pair.
            repeats: How many queries each target gets.
        """
        wanted = targets.boxes.expand(len(boxes), -1, -1, -1)
        giou = overlaps(boxes, wanted, mode='giou')  # (L, B, Q, G)
        cost = (
            self.match_weight * focal_cost(logits)[..., None]
            + self.l1_weight * torch.cdist(boxes, wanted, p=1)
            - self.giou_weight * giou
        )
        allowed = targets.valid[:, None]
        if query_labels is not None:
            allowed = allowed & (query_labels[..., None] == targets.labels[:, None])
            allowed = allowed & (allowed & (giou > 0)).any(dim=-2, keepdim=True)
        slots = _solve(cost.masked_fill(~allowed, FORBIDDEN).cpu().numpy(), repeats)
        return targets.gather(torch.from_numpy(slots).to(logits.device))


def _solve(costs: np.ndarray, repeats: int) -> np.ndarray:
    if not np.isfinite(costs).all():
        raise ValueError(
            'training diverged: a prediction is NaN; lower the learning rate, or drop --amp'
        )
    slots = np.full(costs.shape[:-1], -1, dtype=np.int64)
    for problem in np.ndindex(*costs.shape[:-2]):
        cost = costs[problem]  # (Q, G)
        columns = np.flatnonzero((cost != FORBIDDEN).any(axis=0)).repeat(repeats)
        queries, picked = linear_sum_assignment(cost[:, columns])
        real = cost[queries, columns[picked]] < FORBIDDEN
        slots[problem][queries[real]] = columns[picked[real]]
    return slots
