"""Class names to text embeddings that were computed beforehand."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ...checkpoints.text_table import read_text_table, table_key
from .text import TextEncoder

VOCABULARY_COVERAGE = 0.9


class TextTable(nn.Module):
    """Looks names up in a file, in place of a ``TextEncoder``.

    Args:
        path: A table from ``ovext convert``.
        width: CLIP's embedding width.
        tower: Embeds the names that the table lacks. Without it they are an error.
    """

    vectors: Tensor

    def __init__(self, path: str, width: int, tower: TextEncoder | None) -> None:
        super().__init__()
        table = read_text_table(path, width)
        self.path = path
        self.tower = tower
        self.rows = {key: row for row, key in enumerate(table)}
        self.register_buffer('vectors', torch.stack(list(table.values())), persistent=False)

    def forward(self, names: Sequence[str]) -> Tensor:
        """Return unit vectors, (C, D)."""
        rows = [self.rows.get(table_key(name), -1) for name in names]
        vectors = self.vectors[rows]
        if absent := [index for index, row in enumerate(rows) if row < 0]:
            if self.tower is None:
                raise self._lacks(repr(names[absent[0]]))
            vectors[absent] = self.tower([names[index] for index in absent])
        return vectors

    def vocabulary(self, names: tuple[str, ...], templates: str) -> Tensor:
        """Embed a general vocabulary. Without the tower, a few of its names may be left out."""
        if self.tower is not None:
            return self.tower.vocabulary(names, templates)
        known = [name for name in names if table_key(name) in self.rows]
        if len(known) < VOCABULARY_COVERAGE * len(names):
            raise self._lacks('the general vocabulary that bbox_head.none_rank needs')
        return self(known)

    def _lacks(self, what: str) -> ValueError:
        return ValueError(
            f'the text table {self.path} lacks {what}, and this CLIP has no text tower: '
            'give one to ovext convert with --text-tower'
        )
