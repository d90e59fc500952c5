"""Class files: text with one name per line, or the ``names`` of YOLO's ``data.yaml``.

Errors give the cause, and the caller adds the path.
"""

import csv
import os
import re
import reprlib
from pathlib import Path
from typing import Any

import yaml

YAML_SUFFIXES = ('.yaml', '.yml')
MAX_FILE_LENGTH = 30_000_000

_COMMENT = re.compile(r'^#.*|\s#(?!\d).*')  # but not the number in 'player #7'
_QUOTED = re.compile(r'"([^"]*)"|\'([^\']*)\'|“([^”]*)”')
_COLUMNS = re.compile(r'[\t;|]|["\'],|,\S|,\s*\d+$|^\d+(,|\s\s)|\s\s\d+$|^n\d{8}\s')
_MARKUP = re.compile(
    r'^([\[<`]|"[^"]*$|[-*•]\s|\d+\s?[.:)](?!\d)|\d+\s-\s|---$|(names?|path|train|val|test):)'
    r'|[{}=\x1b]|:\s*\d*$'
)
_HEADER = re.compile(r'(class|label|category)?[ _]?names?|class(es)?|labels?|categor(y|ies)', re.I)
_HEADERS = re.compile(r'((id|idx|index|no|number|name|class|label|category)s?[\s_]*)+', re.I)
_NUMBER_FIRST = re.compile(r'(?P<number>[0-9]{1,9})(?P<gap>[\s_-])(?P<name>.+)')
_NUMBER_LAST = re.compile(r'(?P<name>.+)(?P<gap>\s)(?P<number>[0-9]{1,9})')


def read_class_file(path: os.PathLike) -> list[str]:
    """Return the names in a file, which are yet to be checked as a list."""
    suffix = Path(path).suffix.lower()
    if suffix in YAML_SUFFIXES:
        return yolo_names(read_yaml(path))
    return _line_names(read_text(path), is_csv=suffix == '.csv')


def read_text(path: os.PathLike) -> str:
    """Read a list or a settings file in UTF-8."""
    try:
        with open(path, encoding='utf-8-sig') as file:
            text = file.read(MAX_FILE_LENGTH + 1)
    except (FileNotFoundError, IsADirectoryError):
        raise FileNotFoundError(f'{path}: no such file') from None
    except UnicodeDecodeError:
        raise ValueError('not UTF-8 text: save it as UTF-8') from None
    if len(text) > MAX_FILE_LENGTH:
        raise ValueError(f'too long: the limit is {MAX_FILE_LENGTH:,} characters')
    return text


class _TextLoader(yaml.BaseLoader):
    """Leaves scalars as text, so ``no`` and ``007`` are names, and refuses a repeated key."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        mapping, seen = super().construct_mapping(node, deep), set()
        for key, _ in node.value:
            if key.value in seen:
                raise ValueError(f'line {key.start_mark.line + 1} repeats the key {key.value!r}')
            seen.add(key.value)
        return mapping


def read_yaml(path: os.PathLike) -> Any:
    """Parse YAML into dicts, lists and strings."""
    try:
        return yaml.load(read_text(path), _TextLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError(f'not valid YAML ({" ".join(str(error).split())})') from None


def yolo_names(settings: Any) -> list[str]:
    """Return the ``names`` of a parsed ``data.yaml``, in the order of their class numbers."""
    if not isinstance(settings, dict) or 'names' not in settings:
        raise ValueError("it has no 'names', which lists the classes in YOLO's data.yaml")
    names = settings['names']
    if isinstance(names, dict):
        numbers = list(map(str, range(len(names))))
        if stray := sorted(names.keys() - set(numbers)):
            raise ValueError(
                f"'names' must be numbered 0 to {len(names) - 1}, and has the key {stray[0]!r}"
            )
        names = [names[number] for number in numbers]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise ValueError(f"'names' must be a list of class names, got {reprlib.repr(names)}")
    if settings.get('nc', str(len(names))) != str(len(names)):
        raise ValueError(f"'nc' is {settings['nc']!r}, but 'names' has {len(names)} entries")
    return [name.strip() for name in names]


def _line_names(text: str, is_csv: bool) -> list[str]:
    lines = [line.strip() for line in text.splitlines()]
    entries = [(n, name) for n, line in enumerate(lines) if (name := _bare_name(line))]
    numbered = _numbered_lines(entries)
    for index, name in entries:
        if _MARKUP.search(name):
            problem = 'JSON, YAML or a numbered list, or a settings file'
        elif is_csv and index == entries[0][0] and _HEADER.fullmatch(name):
            problem = 'the header of a column'
        elif index in numbered:
            problem = 'a name with its class number'
        elif (
            _COLUMNS.search(name)
            or (len(entries) == 1 and ',' in name)
            or (is_csv and _count_cells(lines[index]) > 1)
        ):
            problem = 'several classes or columns'
        else:
            continue
        raise ValueError(
            f'line {index + 1}, {lines[index][:60]!r}, looks like {problem}: give one name per '
            "line and nothing else, or a .yaml file with YOLO's 'names'"
        )
    return [name for _, name in entries]


def _bare_name(line: str) -> str:
    """Drop a comment, and the quotes and the separators of empty columns that spreadsheets add."""
    line = line.strip(',;').strip()
    if not _QUOTED.fullmatch(line):
        line = _COMMENT.sub('', line).strip().strip(',;').strip()
    quoted = _QUOTED.fullmatch(line)
    name = line[1:-1].strip() if quoted else line
    return '' if name.startswith('#') else name


def _count_cells(line: str) -> int:
    row = next(csv.reader([_COMMENT.sub('', line)[:1000].replace('\0', '')]))
    return sum(bool(cell.strip()) for cell in row)


def _numbered_lines(entries: list[tuple[int, str]]) -> set[int]:
    """Return the lines of a table of ids and names, which may start with a header."""
    names = [name for _, name in entries]
    if _are_numbered(names, any_start=True):
        return {index for index, _ in entries}
    if names and _are_numbered(names[1:], any_start=bool(_HEADERS.fullmatch(names[0]))):
        return {index for index, _ in entries[1:]}
    return set()


def _are_numbered(names: list[str], *, any_start: bool) -> bool:
    """Tell a column of ids from names like ``7 up`` or ``stage 1``.

    Ids count from 0 or 1. With ``any_start`` they may be a few of a data set's, as ``3 car``.
    """
    for pattern in (_NUMBER_FIRST, _NUMBER_LAST):
        rows = [row for name in names if (row := pattern.fullmatch(name))]
        if not rows or not len(rows) == len(names) == len({row['name'] for row in rows}):
            continue
        numbers = [int(row['number']) for row in rows]
        rising = numbers == sorted(set(numbers))
        if rising and (numbers[0] == 0 or numbers[:2] == [1, 2]):
            return True
        spaced = all(row['gap'].isspace() for row in rows)  # unlike '2-door car'
        models = pattern is _NUMBER_LAST and min(numbers) >= 100  # as in 'boeing 737'
        if any_start and spaced and not models and len(set(numbers)) >= (2 if rising else 3):
            return True
    return False
