"""Tables of ready-made text embeddings: ours, or those that come with OV-DQUO's ViT models."""

from pathlib import Path

import torch.nn.functional as F
from torch import Tensor

from .loading import read_state_dict


def table_key(name: str) -> str:
    """Spell a name the way it is looked up: as for CLIP, case and underscores do not matter."""
    return ' '.join(name.replace('_', ' ').lower().split())


def read_text_table(path: str | Path, width: int | None = None) -> dict[str, Tensor]:
    """Return unit vectors of one width under their :func:`table_key`."""
    table: dict[str, Tensor] = {}
    for name, vector in read_state_dict(path).items():
        width = width or vector.numel()
        if vector.shape != (width,):
            raise ValueError(
                f'{path} is no text table for this CLIP: {name!r} has shape '
                f'{tuple(vector.shape)}, not ({width},)'
            )
        if not (vector.isfinite().all() and vector.any()):
            raise ValueError(f'{path}: the embedding of {name!r} is zero or not finite')
        if table_key(name) in table:
            raise ValueError(f'{path} holds {name!r} in two spellings')
        table[table_key(name)] = F.normalize(vector.detach().float(), dim=0)
    return table
