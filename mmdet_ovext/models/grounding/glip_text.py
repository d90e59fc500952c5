"""GLIP's prompt: ``[CLS] name . name . sink . sink [SEP]``.

Every token attends to every other and positions are absolute. Equal sinks therefore get different
features and are all kept, and they change the features of the names.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from .sinks import Sinks
from .text_encoder import UnloadedBert

_DELIMITER, _SINK_DOT = -1, -2  # in the place of a label


@dataclass(frozen=True)
class Captions:
    """P prompts after BERT, padded to the longest."""

    hidden: Tensor  # (P, T, E): BERT's last layer, which a head with early fusion reads
    embedded: Tensor  # (P, T, E): the mean of its last layers, which a head without it reads
    mask: Tensor  # (P, T): 0 on padding
    label_of: Tensor  # (P, T): 0 to C - 1 on names, from C on sinks, negative elsewhere
    num_classes: int  # C, the most names in one prompt
    num_labels: int  # C + S

    def label_tokens(self) -> Tensor:
        """Return (P, C + S, T): 1 on the tokens of each name and sink, dots excluded."""
        labels = torch.arange(self.num_labels, device=self.label_of.device)
        return (self.label_of[:, None] == labels[:, None]).float()

    def token_groups(self) -> Tensor:
        """Return (P, C + 2, T): 1 on each name, on the sinks with their dots, and on the rest."""
        sinks = (self.label_of >= self.num_classes) | (self.label_of == _SINK_DOT)
        others = torch.stack([sinks, self.label_of == _DELIMITER], dim=1).float()
        return torch.cat([self.label_tokens()[:, : self.num_classes], others], dim=1)


def sink_words(language_model: UnloadedBert, sinks: Sinks) -> Tensor:
    """Return each sink's (S, 1 + L, E) word vectors, with the dot that comes before it."""
    words = language_model.sink_vectors(sinks).repeat(sinks.copies, 1, 1)
    dot = language_model.table[language_model.tokenizer.convert_tokens_to_ids('.')]
    return torch.cat([dot.expand(len(words), 1, -1), words], dim=1)


def encode_captions(
    language_model: UnloadedBert, prompts: Sequence[Sequence[list[int]]], sinks: Tensor
) -> Captions:
    """Encode prompts, each a list of names' token ids, with :func:`sink_words` after the names.

    mmdet pads each to 256 tokens, but masks the padding wherever it is a key: it has no effect.
    """
    table, tokenizer = language_model.table, language_model.tokenizer
    dot = tokenizer.convert_tokens_to_ids('.')
    num_classes = max(map(len, prompts))
    count, length = len(sinks), sinks.size(1) - 1
    sink_labels = [x for i in range(count) for x in (_SINK_DOT, *[num_classes + i] * length)]

    rows = []  # (T, 3) each: token id, label, and which of the sinks' tokens it is, or -1
    for prompt in prompts:
        row = []
        for label, ids in enumerate(prompt):
            row.append((dot if label else tokenizer.cls_token_id, _DELIMITER, -1))
            row += [(token, label, -1) for token in ids]
        row += [(dot, label, index) for index, label in enumerate(sink_labels)]
        rows.append(torch.tensor([*row, (tokenizer.sep_token_id, _DELIMITER, -1)]))
    layout = pad_sequence(rows, batch_first=True, padding_value=-1).to(table.device)
    token_ids, label_of, sink_token = layout.unbind(2)

    words = table[token_ids]
    if count:
        words = torch.where(sink_token[..., None] < 0, words, sinks.flatten(0, 1)[sink_token])
    mask = (token_ids >= 0).long()
    states = language_model.bert(
        inputs_embeds=words, attention_mask=mask, output_hidden_states=True
    ).hidden_states[1:]
    last = states[-language_model.language_backbone.body.num_layers_of_embedded :]
    num_labels = num_classes + (count if length else 0)
    return Captions(states[-1], torch.stack(last).mean(0), mask, label_of, num_classes, num_labels)
