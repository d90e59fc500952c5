"""Notice, while watching, that a calibration's promise may no longer hold."""

import math
from collections import deque

import numpy as np
from scipy.special import gammainc

from ..evaluation.bursts import DAY
from ..formats.calibration import Calibration
from ..media.views import is_familiar

LOOK_EVERY = 1.0  # seconds
FIRST_LOOKS, LATER_LOOKS = 3, 60  # in a row; later ones must outlast a van that fills the picture
EXCESS, SURPRISE = 2, 0.01


def describe_unfamiliar(calibration: Calibration) -> str:
    """End a sentence about pictures that resemble none of a calibration's views."""
    return (
        f'unlike the footage of {calibration.path}: another camera, a moved one, or light or a '
        'season that it lacked. Its promise may not hold: calibrate with footage of this view'
    )


class CameraCheck:
    """Compares the frames of one source with the views that a calibration stores, if any."""

    def __init__(self, calibration: Calibration | None) -> None:
        self.calibration = calibration
        self._looked, self._left = -math.inf, FIRST_LOOKS

    def see(self, image: np.ndarray, seconds: float) -> str | None:
        """Take any frame. Return a note once each time that the view becomes unfamiliar."""
        if self.calibration is None or 0 <= seconds - self._looked < LOOK_EVERY:
            return None
        self._looked = seconds
        self._left = LATER_LOOKS if is_familiar(image, self.calibration.views) else self._left - 1
        return None if self._left else f'The picture is {describe_unfamiliar(self.calibration)}.'


class AlarmMonitor:
    """Compares the visits of one source in the last 24 hours with a promised daily rate, if any."""

    def __init__(self, calibration: Calibration | None) -> None:
        self.calibration = calibration
        self._starts: deque[float] = deque()
        self._noted = -math.inf

    def add(self, seconds: float) -> str | None:
        """Take the start of a visit. Return a note, at most once a day, if there are far too many.

        That is over twice the promise, and more than bursts at the promised rate explain.
        """
        if self.calibration is None or (rate := self.calibration.alarms_per_day) is None:
            return None
        self._starts.append(seconds)
        while self._starts[0] <= seconds - DAY:
            self._starts.popleft()
        count, span, burst = len(self._starts), min(seconds, DAY), self.calibration.burst
        expected = rate * span / DAY
        chance = gammainc(count / burst, expected / burst)  # of this many bursts, or more
        usual = count <= max(burst, EXCESS * expected) or chance > SURPRISE
        if usual or seconds - self._noted < DAY:
            return None
        self._noted = seconds
        return (
            f'{count:,} visits in {describe_duration(span)}, where {self.calibration.path} '
            f'promises at most {rate:,.12g} false ones a day. Look at their pictures: if they are '
            'false, calibrate again with this footage.'
        )


def describe_duration(seconds: float) -> str:
    """Write a length of time as in ``40 s``, ``7.2 hours`` or ``30 days``."""
    for unit, size in (('days', DAY), ('hours', 3600), ('minutes', 60)):
        if seconds >= 2 * size:
            return f'{float(f"{seconds / size:.3g}"):,g} {unit}'
    return f'{seconds:.3g} s'
