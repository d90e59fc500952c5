"""From class names to token ids, and from there to prompts that fit the model.

Ids are made name by name, never by parsing a caption, so a label cannot shift or split.
"""

import re
from collections.abc import Sequence

from transformers import PreTrainedTokenizerBase

from ..language import in_latin_script, require_english

_QUALIFIER = re.compile(r'\(.*?\)+')
_SEPARATOR = re.compile(r'[_.?]')


def clean_name(name: str) -> str:
    """Return the words of a name that the model reads.

    As in mmdet, parts in parentheses are left out and ``_`` is a space. So are ``.`` and ``?``,
    which these models know only as the end of a name.
    """
    return ' '.join(_SEPARATOR.sub(' ', _QUALIFIER.sub('', name)).split())


def tokenize_names(tokenizer: PreTrainedTokenizerBase, names: Sequence[str]) -> list[list[int]]:
    """Return the token ids of each :func:`clean_name`, without delimiters.

    Raises:
        ValueError: If a name has no tokens, or one that is unknown or reserved.
    """
    if not all(map(in_latin_script, names)) and not _is_multilingual(tokenizer):
        require_english(names)
    name_ids = tokenizer(list(map(clean_name, names)), add_special_tokens=False)['input_ids']
    reserved = set(tokenizer.all_special_ids)
    for name, ids in zip(names, name_ids, strict=True):
        if not ids:
            raise ValueError(
                f'class name {name!r} has no tokens once parts in parentheses, dots, question '
                'marks and underscores are left out'
            )
        if tokenizer.unk_token_id in ids:
            raise ValueError(
                f"class name {name!r} is not in the model's vocabulary: the model reads English"
            )
        if not reserved.isdisjoint(ids):
            raise ValueError(f'class name {name!r} holds a token that BERT reserves')
    return name_ids


def _is_multilingual(tokenizer: PreTrainedTokenizerBase) -> bool:
    """Other scripts are 5% of English BERT's vocabulary, as single letters, and 40% of mBERT's."""
    vocabulary = tokenizer.get_vocab()
    return sum(not in_latin_script(token) for token in vocabulary) > 0.2 * len(vocabulary)


def split_into_prompts(
    names: Sequence[str],
    name_ids: Sequence[Sequence[int]],
    *,
    max_tokens: int,
    sink_tokens: int,
    max_names: int,
) -> list[range]:
    """Cut a class list, in order, into the fewest prompts that each have room for the sinks.

    Args:
        names: Class names, for error messages.
        name_ids: Token ids of each name.
        max_tokens: Longest prompt, counting [CLS], [SEP] and a dot after each name.
        sink_tokens: Tokens that the sinks and their dots take in every prompt.
        max_names: Most names in one prompt; -1 for no limit.

    Returns:
        The labels of each prompt.
    """
    room = max_tokens - 2 - sink_tokens
    prompts = []
    start = used = 0
    for label, (name, ids) in enumerate(zip(names, name_ids, strict=True)):
        size = len(ids) + 1
        if size > room:
            raise ValueError(
                f'class name {name!r} needs {size} tokens, but the sinks take {sink_tokens} of '
                f"a prompt's {max_tokens - 2}: shorten the name or lower num_sinks"
            )
        if used + size > room or 0 < max_names <= label - start:
            prompts.append(range(start, label))
            start, used = label, 0
        used += size
    return [*prompts, range(start, len(names))]
