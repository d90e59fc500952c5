"""The file of ``ovext calibrate``: a threshold, and all that it is valid for."""

import math
import reprlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from ..prompts import category_names, plain_name
from ..storage import check_version, describe_changes
from .records import FilePath, field, is_number, is_text, read_json
from .thresholds import with_margin

FORMAT_VERSION = 2
SIGNATURE = rb'\A\W*format_version"\W*\d+\W*score_thr"'
TOLERANCE = 2e-3  # relative, of the reference scores: TF32 on a GPU stays within it


@dataclass(frozen=True)
class Calibration:
    """The part of the file that detection uses.

    Attributes:
        path: The file.
        score_thr: Boxes must score above it.
        saved_thr: As the file states it. In version 1 that is without a margin.
        alarm_rate: The share of empty images with any box that it stays under.
        classes: The names, in the order and spelling in which they were asked for.
        per_class: Whether each was asked for in a prompt of its own.
        model: The model's name or config, as it was given.
        fingerprint: That of the ``OVInferencer``.
        reference: The model's answer to the test picture, or None in version 1.
    """

    path: str
    score_thr: float
    saved_thr: float
    alarm_rate: float
    classes: tuple[str, ...]
    per_class: bool
    model: str
    fingerprint: dict
    reference: dict | None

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

    def check_model(self, fingerprint: dict, reference: Callable[[], dict]) -> None:
        """Refuse other weights, precision or sink settings, and any change to the model's answer.

        Without a stored answer to compare, any change to the config is refused.
        """
        stored = self.reference if self.reference and self.reference['scores'] else None
        keys = [key for key in self.fingerprint if not (stored and key in ('config', 'files'))]
        changes = describe_changes(
            *({k: x.get(k) for k in keys} for x in (self.fingerprint, fingerprint))
        )
        if stored and not changes:
            changes = _compare_answers(stored, reference())
        if changes:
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
    check_version(path, version := record.get('format_version'), FORMAT_VERSION)
    try:
        threshold = field(record, 'score_thr', _is_fraction, 'a number from 0 to 1')
        return Calibration(
            path=str(path),
            score_thr=with_margin(threshold) if version == 1 else threshold,
            saved_thr=threshold,
            alarm_rate=field(record, 'alarm_rate', _is_fraction, 'a number from 0 to 1'),
            classes=category_names(field(record, 'classes', lambda v: type(v) is list, 'a list')),
            per_class=field(record, 'per_class', lambda v: type(v) is bool, 'true or false'),
            model=field(record, 'model', is_text, 'a name'),
            fingerprint=field(record, 'fingerprint', lambda v: type(v) is dict, 'an object'),
            reference=None if version == 1 else field(record, 'reference', _is_answer, 'an answer'),
        )
    except ValueError as error:
        raise ValueError(f'{path}: {error}') from None


def _compare_answers(before: dict, now: dict) -> str:
    """Name the difference between two answers to the test picture, beyond their last digits."""
    if before['input_shapes'] != now['input_shapes']:
        return 'the test pipeline resizes pictures differently'
    pairs = zip_longest(before['scores'], now['scores'], fillvalue=0)
    for old, new in pairs:
        if not math.isclose(old, new, rel_tol=TOLERANCE):
            return (
                f'the model answers differently: a box in the test picture scored {old:.4g} and '
                f'now scores {new:.4g}, so its config, or a file that the config names, has changed'
            )
    return ''


def _is_answer(value: Any) -> bool:
    scores = value.get('scores') if type(value) is dict and 'input_shapes' in value else None
    return type(scores) is list and all(map(is_number, scores))


def _is_fraction(value: float) -> bool:
    return is_number(value) and 0 <= value <= 1
