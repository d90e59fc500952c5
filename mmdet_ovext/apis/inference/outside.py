"""A detector outside mmdet, as a function of one photo and one class name."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

#: Takes (H, W, 3) uint8 BGR pixels and a name. Returns (N, 5) rows of xyxy pixels and score.
Detector = Callable[[np.ndarray, str], Any]

BOX_TOLERANCE, SCORE_TOLERANCE = 1.0, 0.01  # in pixels, and as a share of the score
AGREEMENT = 0.9  # rounding moves a few boxes across a cap, a threshold or NMS


def ask_detector(detector: Detector, image: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """Call it once for each name, and return (D, 6) rows of box, score and the name's index.

    Raises:
        ValueError: If it returns anything but such rows.
    """
    parts = []
    for label, name in enumerate(names):
        rows = _as_rows(detector(image.copy(), name), name)  # it may draw on its input
        parts.append(np.column_stack([rows, np.full(len(rows), label)]))
    return np.concatenate(parts)


def _as_rows(found: Any, name: str) -> np.ndarray:
    if isinstance(found, torch.Tensor):
        found = found.detach().cpu().float().numpy()
    try:
        rows: np.ndarray = np.asarray(found, dtype=np.float32)
    except (TypeError, ValueError):
        rows = np.empty(())
    if rows.ndim and not len(rows):
        return np.empty((0, 5))
    if rows.ndim != 2 or rows.shape[1] != 5:
        problem = f'an array of shape {rows.shape}' if rows.ndim else f'a {type(found).__name__}'
    elif not np.isfinite(rows).all():
        problem = 'a NaN or infinite value'
    elif (rows[:, 2:4] < rows[:, :2]).any():
        problem = 'a box that ends before it starts'
    else:
        return rows
    raise ValueError(
        f'asked for {name!r}, the detector returned {problem}: it must return rows of '
        'x1, y1, x2, y2 and score, or an empty list'
    )


def same_answers(first: np.ndarray, second: np.ndarray) -> bool:
    """Tell whether two results of :func:`ask_detector` differ by no more than rounding."""

    def count_matched(rows: np.ndarray, others: np.ndarray) -> int:
        return sum(
            bool((np.abs(others - row) <= [*[BOX_TOLERANCE] * 4, slack, 0]).all(1).any())
            for row, slack in zip(rows, SCORE_TOLERANCE * np.abs(rows[:, 4]), strict=True)
        )

    pairs = ((first, second), (second, first))
    return all(count_matched(rows, others) >= AGREEMENT * len(rows) for rows, others in pairs)
