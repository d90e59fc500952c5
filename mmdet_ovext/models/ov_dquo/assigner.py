"""Hungarian matching in which a target pairs only with queries of its own text."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from mmdet.models.task_modules import ClassificationCost
from mmdet.registry import TASK_UTILS
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy
from mmengine.structures import InstanceData
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from ..hosts import belongs_in, misplaced
from .targets import Targets, overlaps

FORBIDDEN = 99.0  # the release's cost of a pair that may not match
HOST = "OVDQUO, as model.train_cfg.assigner; mmdet's DETRs take a HungarianAssigner"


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
        match_costs: Costs as mmdet's ``HungarianAssigner`` takes them, in place of those three.
            They see the match logit as the score of class 0, and boxes as xyxy pixels.
    """

    def __init__(
        self,
        *,
        match_weight: float = 2.0,
        l1_weight: float = 5.0,
        giou_weight: float = 2.0,
        match_costs: dict | Sequence[dict] | None = None,
    ) -> None:
        costs = [match_costs] if isinstance(match_costs, dict) else match_costs or ()
        self.match_costs = [TASK_UTILS.build(cost) for cost in costs]
        if costs and (match_weight, l1_weight, giou_weight) != (2, 5, 2):
            raise ValueError('assigner.match_costs replaces the weights: give each cost its own')
        if any(isinstance(cost, ClassificationCost) for cost in self.match_costs):
            raise ValueError(
                "ClassificationCost's softmax is constant on one match logit: use FocalLossCost"
            )
        self.match_weight = match_weight
        self.l1_weight = l1_weight
        self.giou_weight = giou_weight

    @belongs_in(HOST)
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
        if not isinstance(logits, Tensor):  # mmdet's anchor heads pass three InstanceData
            raise misplaced(self, HOST)
        wanted = targets.boxes.expand(len(boxes), -1, -1, -1)
        giou = overlaps(boxes, wanted, mode='giou')  # (L, B, Q, G)
        if self.match_costs:
            cost = self._configured_cost(logits, boxes, targets)
        else:
            cost = (
                self.match_weight * focal_cost(logits)[..., None]
                + self.l1_weight * torch.cdist(boxes, wanted, p=1)
                - self.giou_weight * giou
            )
        allowed = targets.valid[:, None]
        if query_labels is not None:
            allowed = allowed & (query_labels[..., None] == targets.labels[:, None])
            allowed = allowed & (allowed & (giou > 0)).any(dim=-2, keepdim=True)
        cost = cost.nan_to_num(torch.nan, torch.nan, torch.nan).masked_fill(~allowed, torch.inf)
        slots = _solve(cost.cpu().numpy(), repeats)
        return targets.gather(torch.from_numpy(slots).to(logits.device))

    def _configured_cost(self, logits: Tensor, boxes: Tensor, targets: Targets) -> Tensor:
        """Sum ``match_costs``, (L, B, Q, G). Each call takes all layers of one image."""
        found, wanted = (targets.to_pixels(bbox_cxcywh_to_xyxy(x)) for x in (boxes, targets.boxes))
        costs = []
        for image, size in enumerate(targets.image_sizes):
            pred = InstanceData(
                scores=logits[:, image].reshape(-1, 1), bboxes=found[:, image].flatten(0, 1)
            )
            gt = InstanceData(bboxes=wanted[image], labels=torch.zeros_like(targets.labels[image]))
            terms = [
                cost(pred_instances=pred, gt_instances=gt, img_meta=dict(img_shape=size))
                for cost in self.match_costs
            ]
            costs.append(torch.stack(terms).sum(dim=0).unflatten(0, (len(boxes), -1)))
        return torch.stack(costs, dim=1)


def _solve(costs: np.ndarray, repeats: int) -> np.ndarray:
    """Return each query's slot, or -1. A pair of infinite cost may not match."""
    if np.isnan(costs).any():
        raise ValueError(
            'training diverged: a prediction is NaN; lower the learning rate, or drop --amp'
        )
    allowed = np.isfinite(costs)
    costs = np.where(allowed, costs, max(FORBIDDEN, 2 * np.abs(costs[allowed]).max(initial=0)))
    slots = np.full(costs.shape[:-1], -1, dtype=np.int64)
    for problem in np.ndindex(*costs.shape[:-2]):
        columns = np.flatnonzero(allowed[problem].any(axis=0)).repeat(repeats)
        queries, picked = linear_sum_assignment(costs[problem][:, columns])
        real = allowed[problem][queries, columns[picked]]
        slots[problem][queries[real]] = columns[picked[real]]
    return slots
