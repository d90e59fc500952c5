"""Grounding DINO's encoded prompt: ``[CLS] name . name . sink . sink . [SEP]``.

Each name or sink forms a block with its dot. Attention within the text stays inside a block and
positions restart in each, so equal sinks stay equal through the whole model. They are therefore
held once, with their number beside them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import cast

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from .sinks import Sinks
from .text_encoder import BlockBert


@dataclass(frozen=True)
class BlockPrompt:
    """One prompt, after BERT. Its layout is on the CPU."""

    features: Tensor  # (T, E)
    block_of: Tensor  # (T,)
    position_ids: Tensor  # (T,)
    copies: Tensor  # (T,): the number of equal tokens that each one stands for
    label_tokens: Tensor  # (C + S, T): 1 on the tokens of each class and sink, dots excluded

    def token_groups(self, num_classes: int) -> Tensor:
        """Return (C + 2, T): 1 on each name, on the sinks with their dots, and on the rest."""
        names = self.label_tokens[:num_classes]
        sinks = ((self.block_of > num_classes) & (self.block_of < self.block_of[-1]))[None].float()
        return torch.cat([names, sinks, 1 - names.sum(0) - sinks])


def collate_prompts(prompts: Sequence[BlockPrompt]) -> dict[str, Tensor]:
    """Pad P prompts into the ``text_dict`` of mmdet's language model.

    It also has (P, T) ``copies``, and (P, T, most labels) ``label_means``, which averages the
    tokens of each label.
    """

    def padded(rows: list[Tensor], value: int = 0) -> Tensor:
        return pad_sequence(rows, batch_first=True, padding_value=value)

    features = padded([prompt.features for prompt in prompts])
    block_of = padded([prompt.block_of for prompt in prompts], -1)
    means = torch.zeros(*block_of.shape, max(len(prompt.label_tokens) for prompt in prompts))
    for mean, prompt in zip(means, prompts, strict=True):
        tokens = prompt.label_tokens.T
        mean[: tokens.size(0), : tokens.size(1)] = tokens / tokens.sum(0)
    layout = dict(
        masks=block_of[:, :, None] == block_of[:, None],
        position_ids=padded([prompt.position_ids for prompt in prompts]),
        text_token_mask=block_of >= 0,
        copies=padded([prompt.copies for prompt in prompts]),
        label_means=means,
    )
    return dict(embedded=features, **{key: x.to(features.device) for key, x in layout.items()})


def encode_prompts(
    language_model: BlockBert, prompts: Sequence[Sequence[list[int]]], sinks: Sinks
) -> list[BlockPrompt]:
    """Encode prompts, each a list of names' token ids, with the sinks after the names."""
    table, tokenizer = language_model.table, language_model.tokenizer
    dot = cast(list[int], tokenizer.convert_tokens_to_ids(['.']))
    runs = [dot, [tokenizer.cls_token_id], [tokenizer.sep_token_id]]
    runs += [ids + dot for prompt in prompts for ids in prompt]
    # One look-up for all names, since a GPU waits for each list of ids that it is sent.
    dot_word, *words = table[list(chain(*runs))].split([len(run) for run in runs])
    sink_words = [torch.cat([run, dot_word]) for run in language_model.sink_vectors(sinks)]
    first, last, *blocks = language_model.encode_blocks([*words[:2], *sink_words, *words[2:]])
    sink_blocks, names = blocks[: len(sink_words)], iter(blocks[len(sink_words) :])
    return [
        _join(
            [first, *islice(names, len(prompt)), *sink_blocks, last],
            torch.tensor([1] * (1 + len(prompt)) + [sinks.copies] * len(sink_blocks) + [1]),
        )
        for prompt in prompts
    ]


def _join(blocks: list[Tensor], copies: Tensor) -> BlockPrompt:
    lengths = torch.tensor([len(block) for block in blocks])
    index = torch.arange(len(blocks))
    block_of = index.repeat_interleave(lengths)
    positions = torch.cat([torch.arange(len(block)) for block in blocks])
    is_word = positions < lengths[block_of] - 1
    label_blocks = index.repeat_interleave(copies * (lengths > 1))  # a lone delimiter is no label
    label_tokens = ((label_blocks[:, None] == block_of) & is_word).float()
    return BlockPrompt(torch.cat(blocks), block_of, positions, copies[block_of], label_tokens)
