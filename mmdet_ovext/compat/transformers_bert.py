"""transformers changed parts of BERT that mmdet's Grounding DINO and GLIP rely on.

From 4.54, BERT's attention block passes arguments that GLIP's self-attention does not take. In 5,
two functions are gone or moved, BERT rejects a 3-D mask, and ``get_extended_attention_mask`` takes
GLIP's device for a dtype, until it is removed. Where a signature does not show the gap, the probe
makes mmdet's call on a tiny model.

The repair must come before any other import of ``mmdet.models``, which takes the moved function's
absence to mean that transformers is not installed.
"""

import functools
import inspect
import warnings
from collections.abc import Callable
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
    ):
        if not hasattr(owner, name):
            setattr(owner, name, replacement)
            changed = True

    from mmdet.models.utils.vlfuse_helper import BertAttention, BertEncoderLayer

    if not _passes(_obeys_3d_mask, BertModel):
        _accept_3d_mask(BertModel)
        changed = True
    extend = getattr(BertEncoderLayer, 'get_extended_attention_mask', None)
    if extend is None or 'device' not in inspect.signature(extend).parameters:
        BertEncoderLayer.get_extended_attention_mask = _additive_mask
        changed = True
    if not _passes(_attends, BertEncoderLayer):
        BertAttention.forward = _attention_block
        changed = True
    return changed


def _passes(probe: Callable[[Any], bool], model_class: Any) -> bool:
    """Tell whether a probe returns true on a tiny model of this class, without an error."""
    config = BertConfig(
        vocab_size=2, hidden_size=4, num_hidden_layers=1, num_attention_heads=1, intermediate_size=1
    )
    with torch.random.fork_rng(devices=[]):  # an import must not move the user's random stream
        model = model_class(config).eval()
    try:
        # OpenMP's threads end with the one that used them. Left running, they would hang any
        # process that the user forks after the import.
        with ThreadPoolExecutor(1) as thread, warnings.catch_warnings():
            warnings.simplefilter('ignore', FutureWarning)
            return thread.submit(probe, model).result()
    except (AttributeError, IndexError, RuntimeError, TypeError, ValueError):
        return False


def _obeys_3d_mask(bert: BertModel) -> bool:
    """A token that sees only itself must get the same state, whatever its neighbours are."""
    mask = torch.eye(3, dtype=torch.bool).expand(2, 3, 3)
    first, second = (
        bert(torch.tensor([[1, other, other]] * 2), attention_mask=mask).last_hidden_state[:, 0]
        for other in (0, 1)
    )
    return torch.equal(first, second)


def _attends(layer: Any) -> bool:
    hidden, mask = torch.eye(4)[None], torch.zeros(1, 1, 1, 4)
    attended, *_ = layer.attention(hidden, mask, None, output_attentions=False, past_key_value=None)
    return torch.equal(attended, _attention_block(layer.attention, hidden, mask, None)[0])


def _attention_block(
    block: Any, hidden: Tensor, attention_mask: Tensor, head_mask: Tensor | None, **kwargs: Any
) -> tuple[Tensor, ...]:
    """Call GLIP's own self-attention with the arguments that it was written for."""
    attended, *rest = block.self(hidden, attention_mask, head_mask, **kwargs)
    return block.output(attended, hidden), *rest


def _additive_mask(
    model: BertPreTrainedModel, mask: Tensor, input_shape: Any = None, device: Any = None
) -> Tensor:
    """Turn a (B, T) or (B, T, T) mask of allowed keys into a term to add to attention logits."""
    blocked = ~mask.bool().reshape(len(mask), 1, -1, mask.size(-1))  # (B, 1, 1 or T, T)
    return blocked.to(model.dtype) * torch.finfo(model.dtype).min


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
