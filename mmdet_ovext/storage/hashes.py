"""SHA-256 of content, as hex. Stored files hold these hashes, so none of them may change."""

import hashlib
import json
import os
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor


def hash_bytes(content: bytes) -> str:
    """Hash bytes as they are."""
    return hashlib.sha256(content).hexdigest()


def hash_json(content: Any) -> str:
    """Hash JSON values, whatever the order of their keys. Other values count by their ``str``."""
    return hash_bytes(json.dumps(content, sort_keys=True, default=str).encode())


def hash_file(path: str | os.PathLike, prefix: bytes = b'') -> str:
    """Hash ``prefix`` and a file's content, which unlike its name and dates survives a copy."""
    result = hashlib.sha256(prefix)
    with open(path, 'rb') as file:
        while block := file.read(1 << 20):
            result.update(block)
    return result.hexdigest()


def digest(parts: Iterable[Tensor | str]) -> str:
    """Hash some texts, and the shapes and bytes of some tensors, to 32 digits."""
    result = hashlib.sha256()
    for part in parts:
        if isinstance(part, str):
            result.update(part.encode())
        else:
            result.update(repr((part.dtype, *part.shape)).encode())
            result.update(part.detach().cpu().flatten().view(torch.uint8).numpy().data)
    return result.hexdigest()[:32]
