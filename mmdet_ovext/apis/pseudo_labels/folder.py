"""A record of what a run was made from, so that a resumed one never mixes two runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ...formats import read_json
from ...storage import write_json

FORMAT_VERSION = 1
RECORD = 'run.json'
LOCK = '.lock'
LOCK_SECONDS = 6  # a killed run's data workers hold its lock for up to 5
LABELS, JOURNAL = 'pseudo.json', 'proposals.journal'
DEFAULT_PROPOSER = 'oln'  # also that of a record that names none
RESULTS = (LABELS, JOURNAL, 'round*/*.json', 'round*/**/*.pth')


@contextmanager
def claim_folder(
    out: Path, inputs: dict[str, str], proposer: str = DEFAULT_PROPOSER
) -> Iterator[bool]:
    """Start a run in ``out``, or check that the one there has the same proposer and ``inputs``.

    A run that has no result yet may be replaced, so a mistake can be corrected in place.

    Yields:
        Whether the run has results to go on from.

    Raises:
        ValueError: The folder holds a different run or files that are no run's, or is in use.
    """
    record = dict(format_version=FORMAT_VERSION, **inputs)
    if out.is_file():
        raise ValueError(f'{out}: the output folder is a file')
    if not _read_record(out).keys() >= record.keys() and any(out.glob('[!.]*')):
        raise ValueError(f'{out} holds files, but no run of pseudo-label: choose another output')
    out.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(out / LOCK).acquire(LOCK_SECONDS)
    except Timeout:
        raise ValueError(f'{out} is in use by another run of pseudo-label') from None
    with lock:
        earlier = _read_record(out)
        resumes = _has_results(out)
        if resumes and (other := earlier.get('proposer', DEFAULT_PROPOSER)) != proposer:
            raise ValueError(
                f'{out} holds a run of the proposer {other}, not {proposer}: choose another '
                'output, or delete this one'
            )
        if resumes and (changed := [key for key in record if earlier.get(key) != record[key]]):
            raise ValueError(
                f'{out} holds a run that differs in its {" and ".join(changed)}: choose another '
                'output, or delete this one'
            )
        write_json(out / RECORD, dict(record, proposer=proposer))
        yield resumes


def recorded_inputs(out: Path) -> dict:
    """Return the hashes of the run in ``out``, if it has results to go on from."""
    return _read_record(out) if _has_results(out) else {}


def _has_results(out: Path) -> bool:
    return any(path for pattern in RESULTS for path in out.glob(pattern))


def _read_record(out: Path) -> dict:
    content: Any = read_json(out / RECORD) if (out / RECORD).exists() else None
    return content if isinstance(content, dict) else {}
