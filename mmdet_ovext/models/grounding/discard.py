"""Choosing a prompt's detections, with the sinks discarded."""

import torch
from torch import Tensor


def select_detections(
    scores: Tensor, num_classes: int, *, discard: str, cap: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the best (query, class) pairs by falling score. A class wins a tie with a sink.

    Args:
        scores: Shape (Q, C + S): the classes, then every sink, equal ones included.
        num_classes: C.
        discard: ``'pair'`` ranks the classes alone. ``'argmax'`` first drops each query whose
            best label is a sink. ``'joint'`` lets the sinks compete for the ``cap`` places.
        cap: Most pairs to return.

    Returns:
        The score, the query and the class of each pair. A discarded pair has the score -inf: to
        leave it out, the host would wait for a GPU after each prompt.
    """
    ranked = scores if discard == 'joint' else scores[:, :num_classes]
    if discard == 'argmax':
        is_sink = scores.argmax(1, keepdim=True) >= num_classes  # the first of equal maxima
        ranked = ranked.masked_fill(is_sink, -torch.inf)
    # Label-major order and a stable sort put every class ahead of an equal sink.
    values, pairs = (part[:cap] for part in ranked.T.flatten().sort(descending=True, stable=True))
    labels = pairs // len(scores)
    return values.masked_fill(labels >= num_classes, -torch.inf), pairs % len(scores), labels
