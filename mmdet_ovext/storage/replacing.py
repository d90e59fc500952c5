"""The one rule on what an output may replace: an earlier output of its kind, and nothing else."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from .pictures import OUTPUT_MARKER

#: Tells a file of one kind from a user's own: a regex that its head or tail holds, or a test.
Signature = bytes | Callable[[Path], bool]

_HEAD, _TAIL = 1 << 20, 1 << 12  # bytes


def check_outputs(
    files: Mapping[Path, Signature],
    inputs: Iterable[str | os.PathLike | None] = (),
    *,
    pictures: Path | None = None,
    folder: Path | None = None,
) -> None:
    """Refuse outputs that would replace an input or a file of the user's. Call it before the work.

    Args:
        files: Each output file, with the signature of its kind.
        inputs: The files and folders that the work reads. None is passed over.
        pictures: An output folder for a ``PictureFolder``.
        folder: An output folder that the caller checks the content of.

    Raises:
        ValueError: It names the file that is in the way.
    """
    folders = [path for path in (pictures, folder) if path]
    for place in {*folders, *(file.parent for file in files)}:
        if blocking := next((x for x in (place, *place.parents) if x.is_file()), None):
            raise ValueError(f'{blocking}: the output folder is a file')
    for file in files:
        if file.exists() and not file.is_file():
            raise ValueError(
                f'{file}: the output file is a {"folder" if file.is_dir() else "device"}'
            )
    if pictures and any(pictures.glob('*')) and not (pictures / OUTPUT_MARKER).exists():
        raise ValueError(f'{pictures} holds files that ovext did not write: choose another output')

    targets = {_real(output): output for output in (*files, *folders)}
    for path in filter(None, inputs):
        real = _real(path)
        for target, output in targets.items():
            if real.startswith(target):
                raise ValueError(f'{path}: the output {output} could overwrite this input')

    for file, signature in files.items():
        if file.exists() and file.stat().st_size and not _matches(file, signature):
            raise ValueError(
                f'{file} does not look like an output of this command, and would be replaced: '
                'move it, or choose another output'
            )


def _real(path: str | os.PathLike) -> str:
    return os.path.join(os.path.realpath(path), '')


def _matches(path: Path, signature: Signature) -> bool:
    if callable(signature):
        return signature(path)
    with path.open('rb') as file:
        head = file.read(_HEAD)
        file.seek(max(len(head), path.stat().st_size - _TAIL))
        return re.search(signature, head + file.read()) is not None
