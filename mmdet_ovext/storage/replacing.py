"""What an output may replace."""

import os
from collections.abc import Iterable
from pathlib import Path


def refuse_overwriting(inputs: Iterable[str | os.PathLike], *outputs: str | os.PathLike) -> None:
    """Raise ``ValueError`` if an input is an output file, or lies in an output folder."""
    targets = {os.path.join(os.path.realpath(output), ''): output for output in outputs}
    for path in inputs:
        place = os.path.join(os.path.realpath(path), '')
        for target, output in targets.items():
            if place.startswith(target):
                raise ValueError(f'{path}: the output {output} could overwrite this input')


def refuse_foreign(path: Path, opening: str) -> None:
    """Raise ``ValueError`` if a file is there already, and does not begin as ours do."""
    if path.is_file():
        with path.open('rb') as file:
            if file.read(len(expected := opening.encode())) != expected:
                raise ValueError(
                    f'{path} does not look like an output of this command, and would be replaced: '
                    'move it, or choose another output'
                )
