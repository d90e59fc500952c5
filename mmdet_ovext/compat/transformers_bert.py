"""transformers 5 changed parts of BERT that mmdet's Grounding DINO and GLIP rely on.

Three functions are gone or moved, BERT rejects a 3-D mask, and its attention block takes other
arguments. The repair must come before any other import of ``mmdet.models``, which takes the moved
function's absence to mean that transformers is not installed.
"""

import functools
import inspect
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor
from transformers import BertConfig, BertModel, BertPreTrainedModel, PreTrainedTokenizerBase


def repair() -> bool:
    """Close whichever of the gaps this release has."""
    from transformers import modeling_utils, pytorch_utils

    changed = False
    for owner, name, replacement in (
        (modeling_utils, 'apply_chunking_to_forward', pytorch_utils.apply_chunking_to_forward),
        (PreTrainedTokenizerBase, 'batch_encode_plus', PreTrainedTokenizerBase.__call__),
        (BertPreTrainedModel, 'get_extended_attention_mask', _additive_mask),
    ):
        if not hasattr(owner, name):
            setattr(owner, name, replacement)
            changed = True
    if not _bert_takes_3d_mask():
        _accept_3d_mask(BertModel)
        changed = True

    from mmdet.models.utils.vlfuse_helper import BertAttention

    if 'head_mask' not in inspect.signature(BertAttention.forward).parameters:
        BertAttention.forward = _attention_block
        changed = True
    return changed


def _attention_block(
    block: Any, hidden: Tensor, attention_mask: Tensor, head_mask: Tensor | None, **kwargs: Any
) -> tuple[Tensor, ...]:
    """Call GLIP's own self-attention with the arguments that it was written for."""
    attended, *rest = block.self(hidden, attention_mask, head_mask, **kwargs)
    return block.output(attended, hidden), *rest


def _additive_mask(model: BertPreTrainedModel, mask: Tensor, *_: Any) -> Tensor:
    """Turn a (B, T) or (B, T, T) mask of allowed keys into a term to add to attention logits."""
    blocked = ~mask.bool().reshape(len(mask), 1, -1, mask.size(-1))  # (B, 1, 1 or T, T)
    return blocked.to(model.dtype) * torch.finfo(model.dtype).min


def _bert_takes_3d_mask() -> bool:
    config = BertConfig(
        vocab_size=1, hidden_size=2, num_hidden_layers=1, num_attention_heads=1, intermediate_size=1
    )
    with torch.random.fork_rng(devices=[]):  # an import must not move the user's random stream
        bert = BertModel(config).eval()
    ids, mask = torch.zeros(1, 3, dtype=torch.long), torch.eye(3)[None].bool()
    try:
        # OpenMP's threads end with the one that used them. Left running, they would hang any
        # process that the user forks after the import.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(bert, ids, attention_mask=mask).result()
    except (IndexError, RuntimeError, ValueError):
        return False
    return True


def _accept_3d_mask(bert_class: Any) -> None:
    original = bert_class.forward

    @functools.wraps(original)
    def forward(
        self: BertModel,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        if attention_mask is not None and attention_mask.dim() == 3:
            attention_mask = _additive_mask(self, attention_mask)
        return original(self, input_ids, attention_mask, *args, **kwargs)

    bert_class.forward = forward
