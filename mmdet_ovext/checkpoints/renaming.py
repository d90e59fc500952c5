"""The table lookup behind every key mapping."""

import re
from collections.abc import Mapping


def rename(key: str, table: Mapping[str, str]) -> str | None:
    """Replace the start of ``key`` by the first pattern of ``table`` that matches, if any does."""
    for pattern, replacement in table.items():
        if match := re.match(pattern, key):
            return match.expand(replacement) + key[match.end() :]
    return None
