"""Grounding DINO's encoded prompt: ``[CLS] name . name . sink . sink . [SEP]``.

Each name or sink forms a block with its dot. Attention within the text stays inside a block and
positions restart in each, so equal sinks stay equal through the whole model. They are therefore
held once, with their number beside them.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from .sinks import Sinks
from .text_encoder import BlockBert


@dataclass(frozen=True)
class BlockPrompt:
    """One prompt, after BERT."""

    features: Tensor  # (1, T, E)
    position_ids: Tensor  # (1, T)
    same_block: Tensor  # (T, T)
    log_copies: Tensor  # (1, T): log of the number of equal tokens that each one stands for
    label_tokens: Tensor  # (C + S, T): 1 on the tokens of each class and sink, dots excluded

    def label_scores(self, logits: Tensor) -> Tensor:
        """Turn (Q, T) logits into (Q, C + S) scores: the mean probability of a label's tokens."""
        return logits.sigmoid() @ self.label_tokens.T / self.label_tokens.sum(1)


class PromptEncoder:
    """Encodes the prompts of one image, and what they share only once.

    It holds features of the weights as they are now, so it must not outlive a forward pass.
    """

    def __init__(self, language_model: BlockBert, sinks: Sinks) -> None:
        self.language_model = language_model
        self.copies = sinks.copies
        table, tokenizer = language_model.table, language_model.tokenizer
        self.dot = table[tokenizer.convert_tokens_to_ids(['.'])]  # (1, E)
        self.first, self.last = language_model.encode_blocks(
            [table[[tokenizer.cls_token_id]], table[[tokenizer.sep_token_id]]]
        )
        self.sinks = self._encode_with_dots(list(sinks.vectors(table, tokenizer)))

    def _encode_with_dots(self, words: Sequence[Tensor]) -> list[Tensor]:
        return self.language_model.encode_blocks([torch.cat([run, self.dot]) for run in words])

    def __call__(self, name_ids: Sequence[list[int]]) -> BlockPrompt:
        """Encode a prompt of these names, followed by the sinks."""
        names = self._encode_with_dots([self.language_model.table[ids] for ids in name_ids])
        blocks = [self.first, *names, *self.sinks, self.last]
        device = self.dot.device
        lengths = torch.tensor([len(block) for block in blocks], device=device)
        copies = torch.tensor([1] * (1 + len(names)) + [self.copies] * len(self.sinks) + [1])
        copies = copies.to(device)

        index = torch.arange(len(blocks), device=device)
        block_of = index.repeat_interleave(lengths)  # (T,)
        positions = torch.cat([torch.arange(len(block), device=device) for block in blocks])
        label_blocks = index.repeat_interleave(copies)[1:-1]  # (C + S,)
        is_word = positions < lengths[block_of] - 1
        return BlockPrompt(
            features=torch.cat(blocks)[None],
            position_ids=positions[None],
            same_block=block_of[:, None] == block_of,
            log_copies=copies[block_of].log()[None],
            label_tokens=((label_blocks[:, None] == block_of) & is_word).float(),
        )
