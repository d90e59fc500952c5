"""mmdet's vision-language fusion block, with the products re-associated.

The block projects each of N vision tokens three times, to attend over a few text tokens. Matrix
products are associative, so the same projections can be applied on the text side, to T rows.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from mmdet.models.utils.vlfuse_helper import BiAttentionBlock, BiMultiHeadAttention
from torch import Tensor

from ...ops.blocks import by_rows
from ...ops.linear import linear_each


def fuse(
    block: BiAttentionBlock,
    vision: Tensor,
    text: Tensor,
    log_copies: Tensor,
    padding: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Compute what ``block`` does, for P prompts.

    Args:
        block: Holds the weights.
        vision: Shape (P, N, D), or (1, N, D) for one image that no prompt has changed yet.
        text: Shape (P, T, text width).
        log_copies: Shape (P, T). A key that occurs n times gets the attention of a single one
            with log(n) added to its logit, so equal tokens need be given only once. Padding
            occurs no times.
        padding: Shape (P or 1, N), True where a vision token is padding.

    Returns:
        The new vision and text features.
    """
    attn = block.attn
    heads = (attn.num_heads, attn.head_dim)
    text = block.layer_norm_l(text)
    keys, offsets = _keys(attn, text, log_copies)
    # The output projection, the layer scale and the dropping of samples all fold into the values.
    scale = block.gamma_v * block.drop_path(block.gamma_v.new_ones(len(text), 1, 1))  # (P, 1, D)
    values = attn.values_l_proj(text).unflatten(2, heads)  # (P, T, H, K)
    values = torch.einsum('pthk,dhk->phtd', values, attn.out_v_proj.weight.unflatten(1, heads))
    values, bias = scale * values.flatten(1, 2), scale * attn.out_v_proj.bias
    parts: list[tuple[Tensor, ...]] = []

    def run(vision: Tensor, padding: Tensor | None = None) -> Tensor:
        vision = block.layer_norm_v(vision)
        logits = linear_each(keys, vision).to(offsets.dtype)  # (P, H * T, n)
        over_text = F.dropout(_over_text(logits, offsets), attn.dropout, attn.training)
        parts.append(_pool(attn, logits, vision, padding))
        return (linear_each(over_text.flatten(1, 2).mT, values.mT) + bias).add_(vision)

    masks = [] if padding is None else [padding]
    width = 2 * (keys.size(1) + keys.size(2)) * len(text) // len(vision)
    vision = by_rows(run, vision, *masks, width=width)

    # Text attends to vision: the blocks' sums join in one softmax, and are projected only then.
    peaks, totals, kept, sums = map(torch.stack, zip(*parts, strict=True))
    shares = (peaks - peaks.amax(0)).exp()
    shares = shares / (shares * totals).sum(0)
    pooled = (shares * sums).sum(0).unflatten(1, (attn.num_heads, -1))  # (P, H, T, D)
    pooled = torch.einsum('phtd,hkd->pthk', pooled, attn.values_v_proj.weight.unflatten(0, heads))
    mass = (shares * kept).sum(0).unflatten(1, (attn.num_heads, -1)).transpose(1, 2)  # 1 in testing
    update = attn.out_l_proj((pooled + mass * attn.values_v_proj.bias.view(heads)).flatten(2))
    return vision, text + block.drop_path(block.gamma_l * update)


def attention_shares(
    block: BiAttentionBlock,
    vision: Tensor,
    text: Tensor,
    log_copies: Tensor,
    groups: Tensor,
    shapes: Sequence[Sequence[int]],
) -> list[Tensor]:
    """Sum the vision tokens' attention in :func:`fuse` over groups of one prompt's tokens.

    Args:
        block: As for :func:`fuse`, like the next three.
        vision: Shape (1, N, D).
        text: Shape (1, T, text width).
        log_copies: Shape (1, T).
        groups: Shape (G, T), 1 on the tokens of each group.
        shapes: The height and width of each scale.

    Returns:
        For each scale, (H, G, height, width).
    """
    keys, offsets = _keys(block.attn, block.layer_norm_l(text), log_copies)
    shares = groups @ _over_text(keys @ block.layer_norm_v(vision).mT, offsets)[0]  # (H, G, N)
    levels = shares.split([height * width for height, width in shapes], dim=2)
    return [level.unflatten(2, tuple(shape)) for level, shape in zip(levels, shapes, strict=True)]


def _keys(attn: BiMultiHeadAttention, text: Tensor, log_copies: Tensor) -> tuple[Tensor, Tensor]:
    """Fold the vision query's projection into (P, H * T, D) text keys and (P, H, T) offsets."""
    heads = (attn.num_heads, attn.head_dim)
    keys = attn.l_proj(text).unflatten(2, heads) * attn.scale  # (P, T, H, K)
    folded = torch.einsum('pthk,hkd->phtd', keys, attn.v_proj.weight.unflatten(0, heads))
    offsets = torch.einsum('pthk,hk->pht', keys, attn.v_proj.bias.view(heads))
    return folded.flatten(1, 2), offsets + log_copies[:, None]


def _over_text(logits: Tensor, offsets: Tensor) -> Tensor:
    return (logits.unflatten(1, offsets.shape[1:]) + offsets[..., None]).softmax(2)


def _pool(
    attn: BiMultiHeadAttention, logits: Tensor, vision: Tensor, padding: Tensor | None
) -> tuple[Tensor, ...]:
    """Return one block's part of a softmax over all vision tokens, each (P, H * T, 1 or D).

    These are the largest logit, the sum of the weights relative to it before and after dropout,
    and the weighted sum of the tokens. The keys' offsets are the same for all, and cancel.
    """
    if padding is not None:  # not -inf, since a block may hold nothing else
        logits = logits.masked_fill(padding[:, None], torch.finfo(logits.dtype).min)
    peak = logits.detach().amax(2, keepdim=True)
    weights = (logits - peak).exp_()
    kept = F.dropout(weights, attn.dropout, attn.training)
    with torch.autocast(vision.device.type, enabled=False):  # not yet a mean: fp16 would overflow
        sums = linear_each(kept, vision.to(kept.dtype).mT)
    return peak, weights.sum(2, keepdim=True), kept.sum(2, keepdim=True), sums
