"""The file of ``ovext calibrate``: a threshold, and all that it is valid for."""

import reprlib
from collections.abc import Sequence
from dataclasses import dataclass

from ..prompts import category_names, plain_name
from ..storage import check_version, describe_changes
from .records import FilePath, field, is_number, is_text, read_json

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Calibration:
    """The part of the file that detection uses.

    Attributes:
        path: The file.
        score_thr: Boxes must score above it.
        alarm_rate: The share of empty images with any box that it stays under.
        classes: The names, in the order and spelling in which they were asked for.
        per_class: Whether each was asked for in a prompt of its own.
        model: The model's name or config, as it was given.
        fingerprint: That of the ``OVInferencer``.
    """

    path: str
    score_thr: float
    alarm_rate: float
    classes: tuple[str, ...]
    per_class: bool
    model: str
    fingerprint: dict

    def check_prompt(self, names: Sequence[str], per_class: bool) -> None:
        """Refuse other classes, whatever their order and case, or another way of asking."""
        own, asked = ({plain_name(name): name for name in x} for x in (self.classes, names))
        faults = [
            f'the classes {reprlib.repr(odd)} {fault}'
            for fault, odd in (
                ('were not calibrated', [asked[key] for key in asked if key not in own]),
                ('were calibrated and are missing', [own[key] for key in own if key not in asked]),
            )
            if odd
        ]
        if per_class != self.per_class:
            faults.append(f'per_class (--per-class) was {self.per_class} and is now {per_class}')
        self._refuse('; '.join(faults))

    def check_model(self, fingerprint: dict) -> None:
        """Refuse another config, weights, precision or sink settings."""
        if changes := describe_changes(self.fingerprint, fingerprint):
            self._refuse(f'{changes} (it was made with the model {self.model})')

    def labels_in(self, names: Sequence[str]) -> list[int]:
        """Return the index in ``names``, which have been checked, of each of ``classes``."""
        labels = {plain_name(name): label for label, name in enumerate(names)}
        return [labels[plain_name(name)] for name in self.classes]

    def _refuse(self, faults: str) -> None:
        if faults:
            raise ValueError(
                f'the calibration {self.path} does not match: {faults}. '
                'Use its settings, or calibrate again'
            )


def read_calibration(path: FilePath) -> Calibration:
    """Read a file that ``ovext calibrate`` wrote.

    Raises:
        FileNotFoundError: There is no such file.
        ValueError: It is another kind of file, of another version, or a field is unusable.
    """
    record = read_json(path)
    if not isinstance(record, dict) or 'alarm_rate' not in record:
        raise ValueError(f'{path}: not a calibration: make one with `ovext calibrate`')
    check_version(path, record.get('format_version'), FORMAT_VERSION)
    try:
        return Calibration(
            path=str(path),
            score_thr=field(record, 'score_thr', _is_fraction, 'a number from 0 to 1'),
            alarm_rate=field(record, 'alarm_rate', _is_fraction, 'a number from 0 to 1'),
            classes=category_names(field(record, 'classes', lambda v: type(v) is list, 'a list')),
            per_class=field(record, 'per_class', lambda v: type(v) is bool, 'true or false'),
            model=field(record, 'model', is_text, 'a name'),
            fingerprint=field(record, 'fingerprint', lambda v: type(v) is dict, 'an object'),
        )
    except ValueError as error:
        raise ValueError(f'{path}: {error}') from None


def _is_fraction(value: float) -> bool:
    return is_number(value) and 0 <= value <= 1
