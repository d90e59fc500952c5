"""From region embeddings and match probabilities to detections."""

import torch
from mmengine.structures import InstanceData
from torch import Tensor
from torchvision.ops import batched_nms, box_iou

from ...ops.linear import linear
from ...ops.nms import class_nms
from ...ops.tracing import is_tracing
from ..detections import Detections

LOGIT_SCALE = 100  # CLIP's learned inverse temperature


def cosine(regions: Tensor, text: Tensor) -> Tensor:
    """Compare unit vectors, (..., R, D) with (..., C, D), in fp32 even under autocast."""
    with torch.autocast(regions.device.type, enabled=False):
        return linear(regions, text) if text.dim() == 2 else regions @ text.mT


def none_cosine(regions: Tensor, vocabulary: Tensor, rank: int) -> Tensor:
    """The cosine of "none of the above", (..., R): the ``rank``-th best in a general vocabulary.

    The best few are passed over, because they are the right class and its synonyms.
    """
    return cosine(regions, vocabulary).topk(rank, dim=-1).values[..., -1]


def class_probabilities(cosines: Tensor, none: Tensor) -> Tensor:
    """Softmax over the classes, (..., R, C), and one more cosine, (..., R), which is left out."""
    logits = LOGIT_SCALE * torch.cat([cosines, none[..., None]], dim=-1)
    return logits.softmax(dim=-1)[..., :-1]


def best_name_probabilities(cosines: Tensor, none: Tensor) -> Tensor:
    """Give each box's best class the probability that it has when asked alone, and the rest 0.

    In :func:`class_probabilities`, two names for one object share its probability, and both can
    fall below the threshold.
    """
    best, label = cosines.max(dim=-1, keepdim=True)
    return torch.zeros_like(cosines).scatter(-1, label, class_probabilities(best, none))


def select_detections(
    boxes: Tensor, scores: Tensor, *, score_thr: float, iou_thr: float, max_boxes: int
) -> InstanceData:
    """:func:`best_pairs`, as ``InstanceData``."""
    return best_pairs(boxes, scores, score_thr, iou_thr, max_boxes).to_instances()


def best_pairs(
    boxes: Tensor, scores: Tensor, score_thr: float | Tensor, iou_thr: float, max_boxes: int
) -> Detections:
    """Keep the best pairs of a box, (Q, 4), and a class, (Q, C), that survive class-wise NMS."""
    if is_tracing():  # a graph cannot stop early, as the loop below does
        pairs = class_nms(boxes, scores.T, floor=score_thr, iou=iou_thr, limit=max_boxes)
        found = boxes[pairs % len(boxes)], scores.T.flatten()[pairs], pairs // len(boxes)
        return Detections(*found).best_first(max_boxes)
    queries, labels = torch.where((scores > score_thr) | scores.isnan())  # never hide a NaN
    values, order = scores[queries, labels].sort(descending=True, stable=True)
    # Only better pairs suppress a pair, so the best few of a long vocabulary's mostly suffice.
    count = max_boxes
    while True:
        count *= 4
        best = order[:count]
        kept = batched_nms(boxes[queries[best]], values[:count], labels[best], iou_thr)[:max_boxes]
        if len(kept) == max_boxes or count >= len(order):
            pairs = best[kept]
            return Detections(boxes[queries[pairs]], values[kept], labels[pairs])


def vote(kept: Tensor, boxes: Tensor, scores: Tensor, iou_thr: float) -> Tensor:
    """Box voting (Gidaris and Komodakis, arXiv 1505.01749), for the boxes that NMS kept, (K, 4).

    Each becomes the mean of those ``boxes``, (Q, 4), that overlap it by more than ``iou_thr``,
    weighted by their ``scores`` for its class, (K, Q).
    """
    weights = scores * (box_iou(kept, boxes) > iou_thr)
    total = weights.sum(dim=1, keepdim=True)
    mean = ((weights / total)[..., None] * boxes).sum(dim=1)  # autocast would round a product
    return torch.where(total > 0, mean, kept)  # a box with no area does not overlap itself
