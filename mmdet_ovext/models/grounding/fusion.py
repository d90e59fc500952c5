"""Inference through mmdet's vision-language fusion block, with the products re-associated.

The block projects each of N vision tokens three times, to attend over a few text tokens. Matrix
products are associative, so the same projections can be applied on the text side, to T rows.
"""

import torch
from mmdet.models.utils.vlfuse_helper import BiAttentionBlock
from torch import Tensor


def fuse(
    block: BiAttentionBlock,
    vision: Tensor,
    text: Tensor,
    log_copies: Tensor,
    padding: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Compute what ``block`` does in eval mode, for one image and one prompt.

    Args:
        block: Holds the weights.
        vision: Shape (1, N, D).
        text: Shape (1, T, text width).
        log_copies: Shape (1, T). A key that occurs n times gets the attention of a single one
            with log(n) added to its logit, so equal tokens need be given only once.
        padding: Shape (1, N), True where a vision token is padding.

    Returns:
        The new vision and text features.
    """
    attn = block.attn
    heads = (attn.num_heads, attn.head_dim)
    vision, text = block.layer_norm_v(vision[0]), block.layer_norm_l(text[0])

    keys = attn.l_proj(text).unflatten(1, heads) * attn.scale  # (T, H, K)
    folded_keys = torch.einsum('thk,hkd->htd', keys, attn.v_proj.weight.unflatten(0, heads))
    offsets = torch.einsum('thk,hk->ht', keys, attn.v_proj.bias.view(heads))
    logits = folded_keys @ vision.T + offsets[..., None]  # (H, T, N)

    # Vision attends to text: the output projection is folded into the text values.
    values = attn.values_l_proj(text).unflatten(1, heads)  # (T, H, K)
    folded_values = torch.einsum('thk,dhk->htd', values, attn.out_v_proj.weight.unflatten(1, heads))
    over_text = (logits + log_copies[..., None]).softmax(1)
    vision_update = over_text.flatten(0, 1).T @ folded_values.flatten(0, 1) + attn.out_v_proj.bias

    # Text attends to vision: pool first, then project. The weights sum to 1, so the bias is exact.
    if padding is not None:
        logits = logits.masked_fill(padding, -torch.inf)
    pooled = logits.softmax(2) @ vision  # (H, T, D)
    pooled = torch.einsum('htd,hkd->thk', pooled, attn.values_v_proj.weight.unflatten(0, heads))
    text_update = attn.out_l_proj(pooled.flatten(1) + attn.values_v_proj.bias)

    vision, text = vision + block.gamma_v * vision_update, text + block.gamma_l * text_update
    return vision[None], text[None]
