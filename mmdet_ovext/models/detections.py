"""Boxes, scores and labels as plain tensors."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from mmengine.structures import InstanceData
from torch import Tensor


class Detections(NamedTuple):
    """N detections. A graph can hold them: ``InstanceData`` needs N as a Python number."""

    bboxes: Tensor  # (N, 4) xyxy
    scores: Tensor  # (N,)
    labels: Tensor  # (N,)

    @classmethod
    def cat(cls, parts: Iterable['Detections']) -> 'Detections':
        return cls(*map(torch.cat, zip(*parts, strict=True)))

    @classmethod
    def from_instances(cls, found: InstanceData) -> 'Detections':
        return cls(found.bboxes, found.scores, found.labels)

    def to_instances(self) -> InstanceData:
        return InstanceData(**self._asdict())

    def take(self, index: Tensor) -> 'Detections':
        """Select by indices, or by a mask."""
        if index.dtype == torch.bool:
            [index] = torch.where(index)
        return Detections(*(field.index_select(0, index) for field in self))

    def best_first(self, limit: int | None = None) -> 'Detections':
        """Sort by falling score, keeping the order of ties, and keep at most ``limit``."""
        return self.take(self.scores.argsort(descending=True, stable=True)[:limit])
