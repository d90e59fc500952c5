"""Detections as the plain values that journals and result files hold."""

from collections.abc import Sequence

import torch
from mmengine.structures import InstanceData

from ...formats.detection_files import Box


def to_boxes(found: InstanceData) -> list[Box]:
    """Return detections as plain values, with every digit."""
    rows = zip(found.bboxes.tolist(), found.scores.tolist(), found.labels.tolist(), strict=True)
    return [Box(x1, y1, x2, y2, score, label) for (x1, y1, x2, y2), score, label in rows]


def to_instances(boxes: Sequence[Box], names: Sequence[str]) -> InstanceData:
    """Undo :func:`to_boxes`."""
    return InstanceData(
        bboxes=torch.tensor([box[:4] for box in boxes]).view(-1, 4),
        scores=torch.tensor([box.score for box in boxes]),
        labels=torch.tensor([box.label for box in boxes], dtype=torch.long),
        label_names=[names[box.label] for box in boxes],
    )
