"""Names that an English text encoder would spell out letter by letter, and find nothing for."""

import re
import unicodedata
from collections.abc import Iterable

_LONE_GREEK = re.compile('(?<![µΑ-ω])[µΑ-ω](?![µΑ-ω])')  # a symbol, as in "β cell"


def in_latin_script(name: str) -> bool:
    """Tell whether every letter is a Latin one, with or without accents."""
    if name.isascii():
        return True
    letters = unicodedata.normalize('NFKD', _LONE_GREEK.sub('', name))
    scripts = (
        unicodedata.name(c, '') for c in letters if unicodedata.category(c) in ('Ll', 'Lu', 'Lo')
    )
    return all(script.startswith('LATIN') for script in scripts)


def require_english(names: Iterable[str]) -> None:
    """Refuse a name in another script. Other languages in Latin script cannot be told."""
    for name in names:
        if not in_latin_script(name):
            raise ValueError(
                f'class name {name!r} is not in Latin letters, and the model reads English: '
                'translate it'
            )
