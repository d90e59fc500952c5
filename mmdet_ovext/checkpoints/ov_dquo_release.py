"""The checkpoint layout of OV-DQUO's release (xiaomoguhz/OV-DQUO), in our names."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from .eva_clip import from_eva_clip
from .loading import describe_keys
from .renaming import rename

# Each table maps a pattern for the start of a key to what replaces it. The first match counts.
_CLIP = {
    r'backbone\.0\.body\.': 'visual.',
    r'backbone\.0\.attn_pool\.': 'visual.attnpool.',
    r'backbone\.0\.visual\.': 'visual.',
    r'classifier\.': '',
}
_ALIASES = {  # modules that the release registers more than once, and their first names
    r'backbone\.0\.layer4\.': 'backbone.0.body.layer4.',
    r'transformer\.decoder\.(bbox_embed|class_embed)\.': r'\1.',
    r'class_embed\.[1-9]\d*\.': 'class_embed.0.',
}
_LAYER = r'transformer\.((?:en|de)coder\.layers\.\d+)\.'
_DECODER_LAYER = r'transformer\.(decoder\.layers\.\d+)\.'
_DETECTOR = {
    r'backbone\.0\.interpolate1\.0\.': 'neck.upsample.',
    r'input_proj\.(\d)\.0\.': r'neck.convs.\1.conv.',
    r'input_proj\.(\d)\.1\.': r'neck.convs.\1.gn.',
    r'label_enc\.': 'denoising.label_embedding.',
    r'class_embed\.0\.': 'bbox_head.cls_branches.0.',
    r'transformer\.enc_out_class_embed\.': 'bbox_head.cls_branches.1.',
    **{  # our box branches count their ReLUs
        rf'bbox_embed\.(\d+)\.layers\.{layer}\.': rf'bbox_head.reg_branches.\1.{2 * layer}.'
        for layer in range(3)
    },
    r'transformer\.level_embed$': 'level_embed',
    r'transformer\.tgt_embed\.': 'query_embedding.',
    r'transformer\.enc_output\.': 'memory_trans_fc.',
    r'transformer\.enc_output_norm\.': 'memory_trans_norm.',
    r'transformer\.text_proj\.': 'text_projection.',
    r'transformer\.(decoder\.(?:norm|ref_point_head))\.': r'\1.',
    _DECODER_LAYER + r'self_attn\.': r'\1.self_attn.attn.',
    _DECODER_LAYER + r'norm2\.': r'\1.norms.0.',  # it runs before norm1
    _DECODER_LAYER + r'norm1\.': r'\1.norms.1.',
    _DECODER_LAYER + r'norm3\.': r'\1.norms.2.',
    _LAYER + r'norm1\.': r'\1.norms.0.',
    _LAYER + r'norm2\.': r'\1.norms.1.',
    _LAYER + r'linear1\.': r'\1.ffn.layers.0.0.',
    _LAYER + r'linear2\.': r'\1.ffn.layers.1.',
    _LAYER + r'(self_attn|cross_attn)\.': r'\1.\2.',
}
_REGION_PROMPT = 'visual.attnpool.positional_embedding'


class Converted(NamedTuple):
    """A release checkpoint's two state dicts."""

    detector: dict[str, Tensor]  # OVDQUO's
    clip: dict[str, Tensor]  # open_clip's; on a ViT, of the image tower alone


def from_release(state: Mapping[str, Tensor]) -> Converted:
    """Split and rename a detector's weights.

    Raises:
        ValueError: If a key is unknown, or differs from the key that it should be a copy of.
    """
    # mmdet keeps the encoder's box branch after the decoder's.
    layers = len({key.split('.')[1] for key in state if key.startswith('bbox_embed.')})
    detector, clip, unknown = {}, {}, []
    for key, value in state.items():
        name = key.replace('transformer.enc_out_bbox_embed.', f'bbox_embed.{layers}.')
        if first := rename(name, _ALIASES):
            if first not in state or not torch.equal(value, state[first]):
                raise ValueError(f'{key} should be a copy of {first}, which differs or is missing')
        elif ours := rename(name, _DETECTOR):
            detector[ours] = value
        elif ours := rename(name, _CLIP):
            clip[ours] = value
        else:
            unknown.append(key)
    if unknown:
        raise ValueError(describe_keys('unexpected', unknown))

    if _REGION_PROMPT not in clip:
        return Converted(detector, from_eva_clip(clip))
    # A ResNet's third level is made from its second.
    detector = {k.replace('neck.convs.2.', 'neck.extra_convs.0.'): v for k, v in detector.items()}
    return Converted({**detector, 'backbone.region_prompt': clip[_REGION_PROMPT]}, clip)
