"""A disk cache for what a frozen network computes."""

import contextlib
import os
import zlib
from collections.abc import Callable
from pathlib import Path

import torch
from platformdirs import user_cache_path
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from .atomic import atomic_write

VERSION = 1  # part of the path, so entries of another layout are never read
_CHECKSUM = 'crc32'  # a key of an entry's metadata


class TensorCache:
    """Groups of tensors in a folder under ``OVEXT_CACHE``, by default the user's cache folder.

    Processes may share the folder, and it may be deleted at any time. A damaged entry is a miss.

    Args:
        name: The folder's name.
        max_gb: Nothing more is stored once the folder holds this much.
    """

    def __init__(self, name: str, max_gb: float) -> None:
        root = os.environ.get('OVEXT_CACHE') or user_cache_path('mmdet_ovext')
        self.folder = Path(root, f'v{VERSION}', name)
        self.max_bytes = max_gb * 1e9
        self._full = False
        self._allowance = 0.0  # bytes to write before the folder is measured again

    def get(self, key: str) -> dict[str, Tensor] | None:
        """Return the entry, or None if it is missing or damaged."""
        try:
            path = self.folder / f'{key}.safetensors'
            with safe_open(path, framework='pt', backend='pread') as file:
                stated = (file.metadata() or {}).get(_CHECKSUM)
                tensors = file.get_tensors()
            content = b'' if stated else path.read_bytes()
        except (OSError, SafetensorError):
            return None
        if not stated:  # stored without a checksum: only the zeroed blocks of a power cut show
            return None if content.endswith(bytes(4)) or bytes(512) in content else tensors
        return tensors if stated == _checksum(tensors) else None

    def put(self, entries: dict[str, dict[str, Tensor]]) -> None:
        """Store what fits. A full or read-only disk costs only time."""
        with contextlib.suppress(OSError):
            if self._allowance <= 0 and not self._full:
                # Measuring is slow. A part of the room is claimed, as other ranks write too.
                self._allowance = (self.max_bytes - self._size()) / 16
                self._full = self._allowance <= 0
            if self._full:
                return
            for key, tensors in entries.items():
                tensors = {name: x.contiguous() for name, x in tensors.items()}
                content = save(tensors, {_CHECKSUM: _checksum(tensors)})
                self._allowance -= len(content)
                with atomic_write(self.folder / f'{key}.safetensors') as file:
                    file.write(content)

    def rows(
        self, compute: Callable[[Tensor], dict[str, Tensor]], batch: Tensor, keys: list[str]
    ) -> dict[str, Tensor]:
        """Return ``compute(batch)`` rounded to fp16, running only the rows that are not stored."""
        entries = {key: entry for key in keys if (entry := self.get(key))}
        with torch.autocast(batch.device.type, enabled=False):  # the result is kept
            new = {
                key: {name: x[0].half().cpu() for name, x in compute(row[None]).items()}
                for key, row in zip(keys, batch, strict=True)
                if key not in entries
            }
        if new:
            self.put(new)
            entries.update(new)
        return {
            name: torch.stack([entries[key][name].to(batch) for key in keys])
            for name in entries[keys[0]]
        }

    def _size(self) -> int:
        return sum(file.stat().st_size for file in self.folder.glob('*.safetensors'))


def _checksum(tensors: dict[str, Tensor]) -> str:
    crc = 0
    for name, x in sorted(tensors.items()):
        crc = zlib.crc32(repr((name, x.dtype, *x.shape)).encode(), crc)
        crc = zlib.crc32(x.flatten().view(torch.uint8).numpy().data, crc)
    return f'{crc:08x}'
