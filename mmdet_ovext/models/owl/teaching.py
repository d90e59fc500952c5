"""Teaching a name by example: kernel logistic regression on the frozen tokens of a few photos.

A lesson adds to the name's logit a weighted sum of RBF kernels, centred on the embeddings of some
of those tokens. The kernels vanish far from their centres, so pictures unlike the examples keep the
name's own scores and boxes. A linear offset to the query would move every score everywhere.

A lesson is a dict of fp32 tensors, for M <= ``MAX_CENTRES`` centres:

- ``centres``, (M, D): token embeddings.
- ``weights``, (M,): what each adds to the logit of a token with the same embedding.
- ``support``, (M,): 1 for a centre that lay on a true box, else 0.
- ``box_delta``, (4,): R-CNN's (dx, dy, dw, dh), for tokens near the supporting centres.

N counts the tokens of all photos.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import box_convert, box_iou

from .image_network import TokenFeatures

Lesson = Mapping[str, Tensor]

NMS_IOU = 0.5  # a lesson may score several tokens of an object, so a taught name always gets NMS
MAX_CENTRES = 256
MAX_NEGATIVES = 4096  # in one round of hard negative mining

_GAMMA = 8.0  # of the kernel. Stored lessons depend on it, and on the next.
_HALF_SUPPORT = 0.1  # the sum of supporting kernels at which half of the box delta applies
_PENALTY = 0.5 / 14.5**2  # on the squared RKHS norm; 14.5 is a typical logit scale
_POSITIVE_IOU = 0.5
_REGRESSION_IOU = 0.3
_BACKGROUND_SCORE = 0.02  # negatives are pushed down to this and no further
_FOUND_SCORE = 0.3  # an object that the name alone scores this high needs one positive token
_MINING_ROUNDS = 3


class Example(NamedTuple):
    """A photo in which every object of the taught names is boxed.

    Attributes:
        features: Its tokens.
        boxes: (G, 4) xyxy fractions of the photo.
        labels: (G,) indices into the taught names.
    """

    features: TokenFeatures
    boxes: Tensor
    labels: Tensor


def teach(
    queries: Mapping[str, Tensor], examples: Sequence[Example], empty: Sequence[TokenFeatures] = ()
) -> dict[str, dict[str, Tensor]]:
    """Fit a lesson for each name, independently of the others. Nothing is random.

    Args:
        queries: Each plain name's (D,) query, in the order that the labels index.
        examples: Labelled photos. A name with no box in them is only silenced.
        empty: The tokens of photos that show none of the names.

    Raises:
        ValueError: If there is no photo, or a label is not the index of a name.
    """
    photos = [*(example.features for example in examples), *empty]
    if not photos:
        raise ValueError('teaching needs at least one photo, labelled or empty')
    if any(((x.labels < 0) | (x.labels >= len(queries))).any() for x in examples):
        raise ValueError(f'labels must be indices into the {len(queries)} names that are taught')
    lessons = {}
    with torch.no_grad(), torch.autocast(photos[0].boxes.device.type, enabled=False):
        for label, (name, query) in enumerate(queries.items()):
            truths = [x.boxes[x.labels == label].to(x.features.boxes) for x in examples]
            truths += [features.boxes[:0] for features in empty]
            lessons[name] = _fit_lesson(query.to(photos[0].boxes), photos, truths)
    return lessons


def apply_lesson(features: TokenFeatures, query: Tensor, lesson: Lesson) -> tuple[Tensor, Tensor]:
    """Return a taught name's (Q, 4) boxes and (Q,) logits."""
    lesson = {key: value.to(features.boxes) for key, value in lesson.items()}
    near = kernel(features.embeddings, lesson['centres'])  # (Q, M)
    logits = features.logits(query) + near @ lesson['weights']
    support = (near @ lesson['support'])[:, None]
    deltas = lesson['box_delta'] * support / (support + _HALF_SUPPORT)
    return _move_boxes(features.boxes, deltas), logits


def kernel(embeddings: Tensor, centres: Tensor) -> Tensor:
    """Return the RBF kernel of unit vectors, exp(gamma (cosine - 1)): (N, M)."""
    return (embeddings @ centres.T).sub_(1).mul_(_GAMMA).exp_()


def _fit_lesson(
    query: Tensor, photos: Sequence[TokenFeatures], truths: Sequence[Tensor]
) -> dict[str, Tensor]:
    box_delta = _mean_box_delta([photo.boxes for photo in photos], truths)
    priors = [photo.logits(query) for photo in photos]
    assigned = [
        _assign(_move_boxes(photo.boxes, box_delta), prior.sigmoid(), truth)
        for photo, prior, truth in zip(photos, priors, truths, strict=True)
    ]
    targets, importance = map(torch.cat, zip(*assigned, strict=True))  # each (N,)
    embeddings, prior = torch.cat([photo.embeddings for photo in photos]), torch.cat(priors)
    positive = targets > 0

    chosen = _choose_centres(prior.sigmoid(), targets, importance)
    centres = embeddings[chosen]
    near = kernel(embeddings, centres)  # (N, M)
    # In Nystrom's basis the RKHS norm is Euclidean, and L-BFGS converges in few steps.
    values, vectors = torch.linalg.eigh(near[chosen])
    basis = vectors / values.clamp(min=1e-4).sqrt()

    weights, used = prior.new_zeros(len(centres)), positive.clone()
    for _ in range(_MINING_ROUNDS):
        logits = (prior + near @ weights).masked_fill(positive, -math.inf)
        hardest = logits.topk(min(MAX_NEGATIVES, len(logits))).indices
        if used[hardest].all():
            break
        used[hardest] = True
        weights = basis @ _regress(near[used] @ basis, prior[used], targets[used], importance[used])
    return dict(
        centres=centres, weights=weights, support=positive[chosen].float(), box_delta=box_delta
    )


def _assign(boxes: Tensor, scores: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    """Return each token's target, which is its IoU or 0, and its weight in the loss.

    OWL was trained with one token for each object. Where the name already finds an object, raising
    its other tokens would only add worse boxes, so they are ignored. Where it does not, they are
    further examples.
    """
    if not len(truth):
        return torch.zeros_like(scores), torch.ones_like(scores)
    ious = box_iou(boxes.clamp(0, 1), truth).nan_to_num()  # (Q, G)
    iou, match = ious.max(dim=1)
    positive = iou > _POSITIVE_IOU
    best = (ious**4 * (scores[:, None] + 0.01).sqrt()).argmax(dim=0)  # (G,) each object's token
    unknown = 1 - (scores[best] / _FOUND_SCORE).clamp(max=1)
    importance = torch.where(positive, unknown[match], 1).index_fill(0, best, 1)
    return iou * positive, importance


def _choose_centres(scores: Tensor, targets: Tensor, importance: Tensor) -> Tensor:
    """Sample tokens without replacement, in proportion to their error under the name alone.

    Easy tokens together count as much as one photo's would, so many empty photos do not crowd out
    the positives.
    """
    chances = importance * (scores - targets).abs() + min(0.01, 32 / len(scores))
    noise = torch.empty(len(scores)).exponential_(generator=torch.Generator().manual_seed(0))
    return (chances / noise.to(scores)).topk(min(MAX_CENTRES, len(scores))).indices


def _regress(inputs: Tensor, prior: Tensor, targets: Tensor, importance: Tensor) -> Tensor:
    """Minimise the cross-entropy of ``prior + inputs @ w`` with an L2 penalty, and return w.

    A negative costs nothing below the background score. Otherwise thousands of them would drag
    down every score nearby, those of true objects included.
    """
    negative = targets == 0
    targets = targets.masked_fill(negative, _BACKGROUND_SCORE)
    lowest = torch.where(negative, targets.logit(), -math.inf)
    w = inputs.new_zeros(inputs.size(1))
    step = _PENALTY**-0.5  # scales the penalty's curvature to 1

    def loss() -> Tensor:
        logits = torch.maximum(prior + inputs @ w * step, lowest)
        w.grad = (importance * (logits.sigmoid() - targets)) @ inputs * step + w
        error = F.binary_cross_entropy_with_logits(logits, targets, importance, reduction='sum')
        return error + w @ w / 2

    torch.optim.LBFGS([w], max_iter=60, history_size=10, line_search_fn='strong_wolfe').step(loss)
    return w * step


def _mean_box_delta(boxes: Sequence[Tensor], truths: Sequence[Tensor]) -> Tensor:
    """Return how the true boxes differ from the tokens' on average, shrunk towards no change."""
    total, count = boxes[0].new_zeros(4), boxes[0].new_ones(())
    for own, truth in zip(boxes, truths, strict=True):
        if len(truth):
            iou, match = box_iou(own.clamp(0, 1), truth).nan_to_num().max(dim=1)
            close = iou > _REGRESSION_IOU
            source, goal = (box_convert(x[close], 'xyxy', 'cxcywh') for x in (own, truth[match]))
            shifts, sizes = goal[:, :2] - source[:, :2], source[:, 2:]
            deltas = torch.cat([shifts / sizes, (goal[:, 2:] / sizes).log()], dim=1)
            total, count = total + iou[close] ** 2 @ deltas, count + (iou[close] ** 2).sum()
    return total / count


def _move_boxes(boxes: Tensor, deltas: Tensor) -> Tensor:
    """Apply (Q, 4) or (4,) deltas to xyxy boxes. Zeros change no bit."""
    sizes = boxes[:, 2:] - boxes[:, :2]
    shift, growth = deltas[..., :2] * sizes, deltas[..., 2:].expm1() * sizes / 2
    return boxes + torch.cat([shift - growth, shift + growth], dim=1)
