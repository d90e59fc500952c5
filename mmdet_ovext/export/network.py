"""What the graph of each detector family provides."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from mmdet.structures import DetDataSample
from torch import Tensor, nn

from ..models.detections import Detections

MAX_PROMPTS = 100  # of an early-fusion model: a graph spells out the work for each


class Network(nn.Module, ABC):
    """A detector with its names encoded. ``forward`` is the heavy part.

    Args:
        detector: In evaluation mode. Its layers are shared.
        sample: Gives the shapes of the picture, the names, and how to ask for them.
    """

    clip_boxes = True

    def __init__(self, detector: Any, sample: DetDataSample) -> None:
        super().__init__()
        self.detector: Any = detector
        self.sample = sample

    @abstractmethod
    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        """From the data preprocessor's (1, 3, H, W) output to raw boxes and scores."""

    @abstractmethod
    def detect(self, outputs: Sequence[Tensor], floor: Tensor) -> Detections:
        """Select from the raw outputs as ``predict`` does, in any order.

        Boxes are fractions of the picture. Those that score at most ``floor`` may be left out.
        """


def check_prompts(count: int) -> None:
    """Refuse more prompts than a graph can hold."""
    if count > MAX_PROMPTS:
        raise ValueError(
            f'these names need {count} prompts, and an export holds at most {MAX_PROMPTS}: give '
            'fewer names, or leave out per_class (--per-class)'
        )
