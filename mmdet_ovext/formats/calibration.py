"""The file of ``ovext calibrate``: a threshold, and all that it is valid for."""

import base64
import math
import reprlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from ..media.views import SIDE
from ..prompts import category_names, plain_name
from ..storage import check_version, describe_changes
from .records import FilePath, field, is_number, is_text, read_json
from .thresholds import with_margin

FORMAT_VERSION = 3
SIGNATURE = rb'\A\W*format_version"\W*\d+\W*score_thr"'
TOLERANCE = 2e-3  # relative, of the reference scores: TF32 on a GPU stays within it

Polygon = tuple[tuple[float, float], ...]  # fractions of the width and height
Polygons = tuple[Polygon, ...]

_EXTRAS: dict[str, tuple[Callable[[Any], bool], str]] = dict(
    ignore=(lambda v: type(v) is list and bool(category_names(v)), 'a list of names'),
    taught=(is_text, 'a hash'),
    min_object=(lambda v: is_number(v) and v >= 1, 'a size in pixels'),
)


@dataclass(frozen=True, eq=False)
class Calibration:
    """The part of the file that detection uses.

    Attributes:
        path: The file.
        score_thr: Boxes must score above it.
        saved_thr: As the file states it. In version 1 that is without a margin.
        alarm_rate: The share of empty images with any box that it stays under, or None.
        alarms_per_day: Otherwise, the rate of false visits that it stays under.
        burst: The size of the bursts of false alarms that it allows for.
        zones: Where those visits were counted; none for the whole picture.
        views: Of the camera, for ``is_familiar``. Not of unrelated photos, nor before version 3.
        classes: The names, in the order and spelling in which they were asked for.
        per_class: Whether each was asked for in a prompt of its own.
        best_name: Whether a box was scored by its best name alone. Not in version 1.
        extras: Those of the request: ignored names, the hash of a taught file, the object size.
        taught_path: That file.
        model: The model's name or config, as it was given.
        weights: Likewise.
        fingerprint: That of the ``OVInferencer``.
        reference: The model's answer to the test picture, or None in version 1.
    """

    path: str
    score_thr: float
    saved_thr: float
    alarm_rate: float | None
    alarms_per_day: float | None
    burst: float
    zones: Polygons
    views: np.ndarray
    classes: tuple[str, ...]
    per_class: bool
    best_name: bool
    extras: dict
    taught_path: str | None
    model: str
    weights: str
    fingerprint: dict
    reference: dict | None

    @property
    def ignore(self) -> tuple[str, ...]:
        """The ignored names, in the order and spelling in which they were asked for."""
        return tuple(self.extras.get('ignore', ()))

    @property
    def min_object(self) -> float | None:
        """The object size that images were tiled for."""
        return self.extras.get('min_object')

    @property
    def sink_options(self) -> dict:
        """Its sinks, as arguments of ``OVInferencer``."""
        sinks = self.fingerprint.get('sinks') or dict(num_sinks=0)
        keys = dict(sinks='num_sinks', sink_init='init', sink_discard='discard')
        return {option: sinks.get(key) for option, key in keys.items()}

    def taught_file(self) -> Path | None:
        """Return the taught file that it was made with, which it names relative to itself."""
        if self.taught_path is None:
            return None
        if not (file := Path(self.path).parent / self.taught_path).is_file():
            raise FileNotFoundError(
                f'{file}: no such file, and {self.path} was made with it: give it as --taught'
            )
        return file

    def check_request(self, names: Sequence[str], per_class: bool, extras: dict) -> None:
        """Refuse other names, whatever their order and case, or another way of asking."""
        faults = [
            *_compare_names('classes', self.classes, names),
            *_compare_names('ignored names', self.ignore, extras.get('ignore', ())),
            describe_changes(*({**x, 'ignore': None} for x in (self.extras, extras))),
        ]
        if per_class != self.per_class:
            faults.append(f'per_class (--per-class) was {self.per_class} and is now {per_class}')
        self._refuse('; '.join(filter(None, faults)))

    def checked_zones(self, zones: Polygons) -> Polygons:
        """Return the zones to watch: those given, or else its own. A daily rate takes no others."""
        if zones and self.alarms_per_day and {*map(_edges, zones)} != {*map(_edges, self.zones)}:
            self._refuse(f'the zone was {_describe(self.zones)} and is now {_describe(zones)}')
        return zones or self.zones

    def check_stretched(self) -> None:
        """Refuse sensor data under version 1, which was calibrated on its top byte alone."""
        if self.reference is None:
            self._refuse('thermal and other deep pictures are stretched now, and were not then')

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
    if not isinstance(record, dict) or record.keys().isdisjoint(['alarm_rate', 'alarms_per_day']):
        raise ValueError(f'{path}: not a calibration: make one with `ovext calibrate`')
    check_version(path, version := record.get('format_version'), FORMAT_VERSION)
    try:
        threshold = field(record, 'score_thr', _is_fraction, 'a number from 0 to 1')
        daily = 'alarms_per_day' in record
        zones = _optional(record, 'zones', _is_zones, 'a list of polygons') or []
        return Calibration(
            path=str(path),
            score_thr=with_margin(threshold) if version == 1 else threshold,
            saved_thr=threshold,
            alarm_rate=None
            if daily
            else field(record, 'alarm_rate', _is_fraction, 'a number from 0 to 1'),
            alarms_per_day=field(record, 'alarms_per_day', _is_positive, 'a number above 0')
            if daily
            else None,
            burst=_optional(record, 'burst', _is_positive, 'a number above 0') or 1.0,
            zones=tuple(tuple(map(tuple, zone)) for zone in zones),
            views=_decode_views(_optional(record, 'views', _is_views, 'a list of views') or []),
            classes=category_names(field(record, 'classes', lambda v: type(v) is list, 'a list')),
            per_class=field(record, 'per_class', lambda v: type(v) is bool, 'true or false'),
            best_name=record.get('best_name') is True,
            extras={k: field(record, k, *check) for k, check in _EXTRAS.items() if k in record},
            taught_path=field(record, 'taught_file', is_text, 'a path')
            if 'taught' in record
            else None,
            model=field(record, 'model', is_text, 'a name'),
            weights=str(record.get('weights', '')),
            fingerprint=field(record, 'fingerprint', lambda v: type(v) is dict, 'an object'),
            reference=None if version == 1 else field(record, 'reference', _is_answer, 'an answer'),
        )
    except ValueError as error:
        raise ValueError(f'{path}: {error}') from None


def encode_views(views: np.ndarray) -> list[str]:
    """Write each view as 8-bit numbers in Base64."""
    rows = np.round(127 * views / np.abs(views).max(axis=1, keepdims=True)).astype(np.int8)
    return [base64.b64encode(row.tobytes()).decode() for row in rows]


def _decode_views(texts: Sequence[str]) -> np.ndarray:
    content = b''.join(map(base64.b64decode, texts))
    rows = np.frombuffer(content, np.int8).reshape(len(texts), SIDE * SIDE).astype(np.float32)
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1)


def _is_views(value: Any) -> bool:
    length = 4 * math.ceil(SIDE * SIDE / 3)
    return type(value) is list and all(is_text(x) and len(x) == length for x in value)


def _optional(record: dict, key: str, is_valid: Callable[[Any], bool], expected: str) -> Any:
    return None if record.get(key) is None else field(record, key, is_valid, expected)


def _edges(zone: Polygon) -> frozenset:
    """Equal for one polygon, whichever corner comes first and whichever way round it goes."""
    return frozenset(frozenset([corner, zone[index - 1]]) for index, corner in enumerate(zone))


def _describe(zones: Polygons) -> str:
    texts = (' '.join(f'{x:g},{y:g}' for x, y in zone) for zone in zones)
    return ' and '.join(texts) or 'the whole picture'


def _is_zones(value: Any) -> bool:
    return type(value) is list and all(
        type(zone) is list and len(zone) >= 3 and all(map(_is_corner, zone)) for zone in value
    )


def _is_corner(value: Any) -> bool:
    return type(value) is list and len(value) == 2 and all(map(_is_fraction, value))


def _is_positive(value: Any) -> bool:
    return is_number(value) and value > 0


def _compare_names(kind: str, before: Sequence[str], now: Sequence[str]) -> Iterator[str]:
    own, asked = ({plain_name(name): name for name in names} for names in (before, now))
    if new := [asked[key] for key in asked if key not in own]:
        yield f'the {kind} {reprlib.repr(new)} were not calibrated'
    if missing := [own[key] for key in own if key not in asked]:
        yield f'the {kind} {reprlib.repr(missing)} were calibrated and are missing'


def _compare_answers(before: dict, now: dict) -> str:
    """Name the difference between two answers to the test picture, beyond their last digits."""
    if any(before.get(key) != now[key] for key in ('input_shapes', 'tile_side')):
        return 'the model resizes pictures differently'
    if changes := describe_changes(before.get('queries', {}), now['queries']):
        return changes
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
