"""Choosing a prompt's detections, with the sinks discarded."""

import torch
from torch import Tensor


def select_detections(
    scores: Tensor, num_classes: int, *, discard: str, cap: int
) -> tuple[Tensor, Tensor]:
    """Return the best (query, class) pairs by falling score. A class wins a tie with a sink.

    Args:
        scores: Shape (Q, C + S): the classes, then every sink, equal ones included.
        num_classes: C.
        discard: ``'pair'`` ranks the classes alone. ``'argmax'`` first drops each query whose
            best label is a sink. ``'joint'`` lets the sinks compete for the ``cap`` places.
        cap: Most pairs to return.

    Returns:
        The query and the class of each pair.
    """
    queries = torch.arange(len(scores), device=scores.device)
    if discard == 'argmax':
        queries = queries[scores.argmax(1) < num_classes]  # the first of equal maxima
    ranked = scores[queries] if discard == 'joint' else scores[queries, :num_classes]
    # Label-major order and a stable sort put every class ahead of an equal sink.
    best = ranked.T.flatten().sort(descending=True, stable=True).indices[:cap]
    best = best[best < num_classes * len(queries)]
    return queries[best % len(queries)], best // len(queries)
