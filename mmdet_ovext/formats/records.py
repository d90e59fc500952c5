"""JSON files, and checks of the fields that COCO-style records share."""

import json
import os
import reprlib
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

FilePath = str | os.PathLike[str]


def read_json(path: FilePath) -> Any:
    """Parse a JSON file in UTF-8, UTF-16 or UTF-32, with or without a byte-order mark.

    Raises:
        FileNotFoundError: There is no such file.
        ValueError: The file is not valid JSON.
    """
    return parse_json(read_file(path), path)


def read_file(path: FilePath) -> bytes:
    """Return the content of a file or a pipe."""
    if not os.path.exists(path) or os.path.isdir(path):
        raise FileNotFoundError(f'{path}: no such file')
    return Path(path).read_bytes()


def parse_json(content: bytes, path: FilePath) -> Any:
    """Do the work of :func:`read_json` on what was read from ``path``."""
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        raise ValueError(f'{path}: not valid JSON ({error})') from None


def check_records(records: Any, where: str, check: Callable[[dict], Any], start: int = 0) -> list:
    """Apply ``check`` to every object of a list, adding its place to a ``ValueError``."""
    if not isinstance(records, list):
        raise ValueError(f'{where} must be a list, got {reprlib.repr(records)}')
    checked = []
    for index, record in enumerate(records, start):
        try:
            if not isinstance(record, dict):
                raise ValueError(f'must be an object, got {reprlib.repr(record)}')
            checked.append(check(record))
        except ValueError as error:
            raise ValueError(f'{where}[{index}]: {error}') from None
    return checked


def field(record: dict, key: str, is_valid: Callable[[Any], bool], expected: str) -> Any:
    """Return ``record[key]``, which must be there and valid."""
    if key not in record:
        raise ValueError(f'{key!r} is missing')
    if not is_valid(record[key]):
        raise ValueError(f'{key!r} must be {expected}, got {reprlib.repr(record[key])}')
    return record[key]


def is_number(value: Any) -> bool:
    """Tell whether a JSON value is a number whose square is still finite; ``true`` is not."""
    return (type(value) is float or type(value) is int) and -1e150 < value < 1e150


def is_integer(value: Any) -> bool:
    """Tell whether a JSON value is a whole number. Arrays and data frames export 7 as 7.0."""
    return is_number(value) and value == int(value)


def is_text(value: Any) -> bool:
    """Tell whether a JSON value is a string that is not blank."""
    return isinstance(value, str) and bool(value.strip())


def id_field(record: dict, key: str) -> int | str:
    """Return an id: a whole number or, as some converters write, a string."""
    if type(value := record.get(key)) is int:  # nearly always, and three times for each box
        return value
    value = field(record, key, lambda v: is_integer(v) or is_text(v), 'a whole number or a string')
    return value if isinstance(value, str) else int(value)


def reference_field(record: dict, key: str, known: Collection, among: str) -> Any:
    """Return an id that must be one of ``known``."""
    value = id_field(record, key)
    if value not in known:
        hint = ' (an id in quotes is not the number)' if str(value) in map(str, known) else ''
        raise ValueError(f'unknown {key} {value!r}: it is not among {among}{hint}')
    return value


def box_field(record: dict) -> list[float]:
    """Return the record's ``bbox``."""
    expected = '[x, y, width, height], four finite numbers with no negative size'
    return field(record, 'bbox', _is_box, expected)


def _is_box(box: Any) -> bool:
    return type(box) is list and len(box) == 4 and all(map(is_number, box)) and min(box[2:]) >= 0
