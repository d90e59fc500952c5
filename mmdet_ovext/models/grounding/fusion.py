"""mmdet's vision-language fusion block, with the products re-associated.

The block projects each of N vision tokens three times, to attend over a few text tokens. Matrix
products are associative, so the same projections can be applied on the text side, to T rows.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from mmdet.models.utils.vlfuse_helper import BiAttentionBlock, BiMultiHeadAttention
from torch import Tensor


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
    vision, text = block.layer_norm_v(vision), block.layer_norm_l(text)
    logits = _logits(attn, vision, text)  # (P, H, T, N)

    # Vision attends to text: the output projection is folded into the text values.
    values = attn.values_l_proj(text).unflatten(2, heads)  # (P, T, H, K)
    folded = torch.einsum('pthk,dhk->phtd', values, attn.out_v_proj.weight.unflatten(1, heads))
    over_text = F.dropout(_over_text(logits, log_copies), attn.dropout, attn.training)
    vision_update = over_text.flatten(1, 2).mT @ folded.flatten(1, 2) + attn.out_v_proj.bias

    # Text attends to vision: pool first, then project.
    if padding is not None:
        logits = logits.masked_fill(padding[:, None, None], -torch.inf)
    over_vision = F.dropout(logits.softmax(3), attn.dropout, attn.training)
    pooled = (over_vision.flatten(1, 2) @ vision).unflatten(1, (attn.num_heads, -1))  # (P, H, T, D)
    pooled = torch.einsum('phtd,hkd->pthk', pooled, attn.values_v_proj.weight.unflatten(0, heads))
    mass = over_vision.sum(3).mT[..., None]  # 1, but for dropout
    text_update = attn.out_l_proj((pooled + mass * attn.values_v_proj.bias.view(heads)).flatten(2))

    return (
        vision + block.drop_path(block.gamma_v * vision_update),
        text + block.drop_path(block.gamma_l * text_update),
    )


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
    logits = _logits(block.attn, block.layer_norm_v(vision), block.layer_norm_l(text))
    shares = groups @ _over_text(logits, log_copies)[0]  # (H, G, N)
    levels = shares.split([height * width for height, width in shapes], dim=2)
    return [level.unflatten(2, tuple(shape)) for level, shape in zip(levels, shapes, strict=True)]


def _logits(attn: BiMultiHeadAttention, vision: Tensor, text: Tensor) -> Tensor:
    """Return (P, H, T, N), with the vision query's projection folded into the text keys."""
    heads = (attn.num_heads, attn.head_dim)
    keys = attn.l_proj(text).unflatten(2, heads) * attn.scale  # (P, T, H, K)
    folded = torch.einsum('pthk,hkd->phtd', keys, attn.v_proj.weight.unflatten(0, heads))
    offsets = torch.einsum('pthk,hk->pht', keys, attn.v_proj.bias.view(heads))
    return (folded.flatten(1, 2) @ vision.mT).unflatten(1, offsets.shape[1:]) + offsets[..., None]


def _over_text(logits: Tensor, log_copies: Tensor) -> Tensor:
    return (logits + log_copies[:, None, :, None]).softmax(2)
