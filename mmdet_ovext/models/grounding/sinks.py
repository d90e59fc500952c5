"""Sink settings, and the word vectors that follow from them (section 4 of the paper)."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedTokenizerBase

_TEXT = 'text:'  # the prefix of an initialisation that is a string
_BRACKETS = '[()]'


@dataclass(frozen=True)
class Sinks:
    """The ``sinks`` field of a sample, which ``SinkPromptTransform`` has checked and documents."""

    num_sinks: int
    init: str
    discard: str
    seed: int

    @property
    def text(self) -> str | None:
        """The string that each sink spells, if it is made of the vocabulary's own tokens."""
        if self.init.startswith(_TEXT):
            return self.init.removeprefix(_TEXT)
        return _BRACKETS if self.init == 'brackets' else None

    def num_tokens(self, tokenizer: PreTrainedTokenizerBase) -> int:
        """Count the tokens that all sinks take in a prompt, with a dot after each."""
        words = len(_token_ids(self.text, tokenizer)) if self.text else int(self.init != 'dots')
        return self.num_sinks * (words + 1)

    @property
    def copies(self) -> int:
        """How often each distinct sink occurs."""
        return 1 if self.init == 'random' else self.num_sinks

    def vectors(self, table: Tensor, tokenizer: PreTrainedTokenizerBase) -> Tensor:
        """Make the word vectors of the distinct sinks from a (V, E) embedding table.

        The paper gives no sigma for random sinks; the table's standard deviation is used.

        Returns:
            Shape (num_sinks / copies, L, E). The ``'dots'`` control has no words: L is 0.
        """
        if self.init == 'mean':
            return table.mean(0)[None, None]
        if self.text:
            return table[_token_ids(self.text, tokenizer)][None]
        if self.init == 'dots' or not self.num_sinks:
            return table.new_empty(min(1, self.num_sinks), 0, table.size(1))
        # NumPy keeps RandomState's numbers the same across versions and machines; torch does not.
        stream = np.random.RandomState(np.random.MT19937(self.seed))
        noise = stream.standard_normal((self.num_sinks, 1, table.size(1)))
        return torch.from_numpy(noise).to(table) * table.std()


def _token_ids(text: str, tokenizer: PreTrainedTokenizerBase) -> list[int]:
    """Tokenize a sink as it is written: the cleaning of class names would cut ``[()]``."""
    ids = tokenizer(text, add_special_tokens=False)['input_ids']
    if not ids or tokenizer.unk_token_id in ids:
        raise ValueError(f"the sink text {text!r} is not in the model's vocabulary")
    return ids


#: What a sample without the field asks for.
NO_SINKS = Sinks(num_sinks=0, init='random', discard='pair', seed=0)


def read_sinks(settings: dict | None) -> Sinks:
    """Read the settings of a ``SinkPromptTransform``, or their absence."""
    return Sinks(**settings) if settings and settings['num_sinks'] else NO_SINKS
