"""Pretrained BERT as a fixed function from a name to its features."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
import transformers
from mmdet.registry import MODELS
from torch import Tensor
from transformers.utils import logging

from ...checkpoints.provenance import signature
from ...storage import digest
from ..clip.frozen import Frozen
from ..hub import downloaded_folder
from .block_prompt import collate_prompts, encode_prompts
from .sinks import NO_SINKS, Sinks
from .text_encoder import BERT_FILES, BlockBert

KEPT_BLOCKS = 8192  # about 100 MB


@MODELS.register_module()
class FrozenBert(BlockBert):
    """A ``BlockBert`` that never trains, and that checkpoints leave out.

    A block's features depend on nothing else, so each is computed once and remembered.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._known: dict[str, Tensor] = {}
        self._sinks: dict[Sinks, Tensor] = {}

    def _build_encoder(self, config: transformers.BertConfig, add_pooling_layer: bool) -> Any:
        source = downloaded_folder(self.name, *BERT_FILES, 'model.safetensors') or self.name
        with _quiet_transformers():
            bert = transformers.BertModel.from_pretrained(source)
        weights = dict(bert.named_parameters())
        used = sorted(key for key in weights if not key.startswith('pooler.'))
        encoder: Any = Frozen(bert, signature=signature(weights[key] for key in used))
        encoder.mismatch = f'BERT than {self.name}, which model.language_model.name gives'
        encoder.language_dim = config.hidden_size
        return encoder

    @property
    def bert(self) -> transformers.BertModel:
        return self.language_backbone.body.net

    def init_weights(self) -> None:
        """The weights are loaded already."""

    def forward(self, captions: Sequence[str], **kwargs: Any) -> dict:
        """Encode the captions of a training batch, such as ``'cat. dog. '``."""
        names = [caption.rstrip('. ').split('.') for caption in captions]
        ids = [self.tokenizer(row, add_special_tokens=False)['input_ids'] for row in names]
        text_dict = collate_prompts(encode_prompts(self, ids, NO_SINKS))
        if (length := text_dict['embedded'].size(1)) > self.max_tokens:
            raise ValueError(
                f'a training prompt has {length} tokens, and the model reads {self.max_tokens}: '
                'put fewer classes in each'
            )
        return text_dict

    def sink_vectors(self, sinks: Sinks) -> Tensor:
        if sinks not in self._sinks:  # the table's mean or deviation is a pass over 94 MB
            self._sinks[sinks] = super().sink_vectors(sinks)
        return self._sinks[sinks].to(self.table.device)

    def encode_blocks(self, blocks: Sequence[Tensor]) -> list[Tensor]:
        if len(self._known) > KEPT_BLOCKS:
            self._known.clear()
        on_cpu = torch.cat(list(blocks)).cpu().split([len(block) for block in blocks])
        keys = [digest([block]) for block in on_cpu]
        new = {key: x for key, x in zip(keys, blocks, strict=True) if key not in self._known}
        with torch.autocast(self.table.device.type, enabled=False):  # the result is kept
            self._known.update(zip(new, super().encode_blocks(list(new.values())), strict=True))
        return [self._known[key].to(self.table.device) for key in keys]


@contextmanager
def _quiet_transformers() -> Iterator[None]:
    """Hide the progress bar, and the report on the pretraining heads that are left out."""
    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()
