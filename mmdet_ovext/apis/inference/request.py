"""What a model is asked for in every image: checked once, then passed on as one frozen value."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...formats import FilePath
from ...formats.calibration import Calibration, read_calibration
from ...prompts import Classes, class_names


@dataclass(frozen=True)
class Request:
    """Make one with :func:`make_request`, then have ``OVInferencer.accept`` complete it.

    Attributes:
        names: The classes, in the caller's order and spelling.
        per_class: Ask for each class in a prompt of its own.
        score_thr: Boxes must score above this. None stands for the model's default.
        calibration: Where that threshold comes from, if it was calibrated.
        rest_thr: All boxes but an image's best must also score above this. A calibration promises
            a rate of images with any box, and its threshold can be too low to count objects by.
    """

    names: tuple[str, ...]
    per_class: bool = False
    score_thr: float | None = None
    calibration: Calibration | None = None
    rest_thr: float | None = None

    @property
    def prompt(self) -> tuple[str, ...]:
        """The names as the model gets them. Their order can change scores, so a calibration's."""
        return self.calibration.classes if self.calibration else self.names

    @property
    def settings(self) -> dict:
        """All that the boxes depend on, as the JSON values that a journal stores."""
        return dict(
            classes=self.names,
            per_class=self.per_class,
            score_thr=self.calibration.saved_thr if self.calibration else self.score_thr,
            calibrated_classes=self.calibration.classes if self.calibration else None,
        )

    def num_kept(self, scores: Sequence[float]) -> int:
        """Count the boxes that pass the thresholds, given their falling scores."""
        assert self.score_thr is not None
        bar = self.score_thr if self.rest_thr is None else self.rest_thr
        return sum(score > (bar if rank else self.score_thr) for rank, score in enumerate(scores))


def make_request(
    classes: Classes,
    per_class: bool = False,
    score_thr: float | None = None,
    calibration: FilePath | None = None,
) -> Request:
    """Check all that needs no model. The arguments are those of a call of ``OVInferencer``."""
    names = class_names(classes)
    if score_thr is not None and not 0 <= score_thr <= 1:  # a percentage, say, or NaN
        raise ValueError(f'the score threshold must be between 0 and 1, got {score_thr}')
    if calibration is None:
        return Request(names, per_class, score_thr)
    if score_thr is not None:
        raise ValueError('give a score threshold or a calibration, not both')
    calibrated = read_calibration(calibration)
    calibrated.check_prompt(names, per_class)
    return Request(names, per_class, calibrated.score_thr, calibrated)
