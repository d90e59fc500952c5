"""The encoder on a padded batch, of which about a third is padding in COCO's training."""

from typing import Any

import torch
from torch import Tensor

from ...ops.deformable import Sizes


def encode_padded(
    encoder: Any,
    feat: Tensor,
    feat_mask: Tensor,
    feat_pos: Tensor,
    spatial_shapes: Sizes,
    valid_ratios: Tensor,
    **kwargs: Any,
) -> Tensor:
    """Run a deformable encoder with its feed-forward layers on the images' own tokens only.

    Every reader of the result, (B, tokens, width), masks the padding, which is left at zero.
    The other arguments are those of mmdet's ``forward_encoder``.
    """
    references = encoder.get_encoder_reference_points(spatial_shapes, valid_ratios, feat.device)
    own = torch.where(~feat_mask.flatten())[0]
    for layer in encoder.layers:
        feat = layer.self_attn(
            feat,
            query_pos=feat_pos,
            key_padding_mask=feat_mask,
            reference_points=references,
            spatial_shapes=spatial_shapes,
        )
        tokens = feat.flatten(0, 1).index_select(0, own)[None]
        tokens = layer.norms[1](layer.ffn(layer.norms[0](tokens))).squeeze(0)
        feat = tokens.new_zeros(feat_mask.numel(), tokens.size(1)).index_copy_(0, own, tokens)
        feat = feat.unflatten(0, feat_mask.shape)
    return feat
