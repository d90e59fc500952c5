"""Tell a list that was given as one name, like ``dog, person``, from a phrase with punctuation."""

import re

MAX_PART_WORDS = 3  # as in 'red fire truck'; a longer part makes a sentence

_SEVERAL = re.compile(
    r"""
    [^\W\d][,;][^\W\d]                   # 'cat,dog', but not 'a man, walking' or '1,000 lire'
    | \s\.\s+\S                          # Grounding DINO's 'cat . dog'
    | [^\W\d]{3}\.\s*[^\W\d].*\.\s*$     # 'a cat. a dog.', but not 'a st. bernard.'
    | \S[ \t]*[\r\n]\s*\S                # the text of a class file
    | ^\s*[\[(]\s*['"]                   # a list in Python or JSON
    """,
    re.VERBOSE,
)
_NO_SEPARATOR = re.compile(
    r"""
    \([^()]*\) | \d[.,]\d | \.(com|org|js)\b
    | \b([a-z]|st|mt|ft|mrs?|ms|dr|prof|capt|sgt|[js]r|no|vs|co|inc|ltd|dept|approx|spp?|var
         |oz|lbs?|fl|elec|misc)\.
    """,
    re.VERBOSE | re.IGNORECASE,
)
_ARTICLE = re.compile(r'(an?|the)\s', re.IGNORECASE)
_SPECIES = re.compile(r'[A-Z][a-z]+ [a-z]+')
_QUALIFIER = re.compile(
    r"""
    (on|in|at|by|with|without|from|of|to|near|next|under|over|above|below|behind|beside|inside
     |outside|not|who|which|that|seen|wearing|holding|carrying|facing)\s.+
    | walking|running|standing|sitting|lying|sleeping|flying|parked|asleep|open|closed|empty|full
    | wet|dry|dead|alive|dirty|clean
    | large|big|small|little|tiny|tall|short|long|round|old|young|broken|left|right
    | black|white|gr[ae]y|brown|red|yellow|green|blue|purple|pink|dark
    """,
    re.VERBOSE | re.IGNORECASE,
)


def looks_like_list(name: str) -> bool:
    """Tell whether a name has the punctuation of a list, or only short parts that name things."""
    if _SEVERAL.search(name):
        return True
    pieces = re.split(r'[,;.|]', _NO_SEPARATOR.sub(_without_separators, name))
    parts = [' '.join(p.replace('_', ' ').split()) for p in pieces if re.search(r'[^\W\d_]', p)]
    if len(parts) < 2 or any(len(part.split()) > MAX_PART_WORDS for part in parts):
        return False
    first, second = parts[:2]
    if len(parts) == 2 and bool(_ARTICLE.match(first)) != bool(_ARTICLE.match(second)):
        return False  # 'a man, waving' or 'rex, a dog'
    if len(parts) == 2 and first.islower() and _SPECIES.fullmatch(second):
        return False  # 'tench, Tinca tinca'
    return sum(not _QUALIFIER.fullmatch(part) for part in parts) != 1  # 'small, white dog'


def _without_separators(match: re.Match) -> str:
    return re.sub(r'[,;.|]', '', match[0])
