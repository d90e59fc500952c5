"""The checkpoints of Grounding DINO, MM-Grounding-DINO and LLMDet, in mmdet's names."""

import re

import torch
from torch import Tensor

from .renaming import rename

#: What only some of the published files hold, and no prediction depends on.
IGNORED_KEYS = (
    # LLMDet's language model and its connectors. `decoder.ref_point_head` is another layer.
    r'(lmm|connector|region_connector|ref_point_head|image_seperate)\.',
    r'dn_query_generator\.label_embedding\.',
    r'language_model\..*\.pooler\.',
    # Constants.
    r'language_model\..*\.embeddings\.position_ids$',
    r'backbone\..*\.relative_position_index$',
)

# Each table maps a pattern for the start of a key to what replaces it. The first match counts.
# {query}, {key} and {value} mark the parts of a weight that mmdet keeps in one piece.
_PARTS = ('query', 'key', 'value')
_PART = '(query|key|value)'
_SWIN_BLOCK = {
    r'layernorm_before\.': 'norm1.',
    r'layernorm_after\.': 'norm2.',
    rf'attention\.self\.{_PART}\.': r'attn.w_msa.qkv.{\1}',
    r'attention\.self\.': 'attn.w_msa.',
    r'attention\.output\.dense\.': 'attn.w_msa.proj.',
    r'intermediate\.dense\.': 'ffn.layers.0.0.',
    r'output\.dense\.': 'ffn.layers.1.',
}
_FUSION_LAYER = {
    'vision_param': 'gamma_v',
    'text_param': 'gamma_l',
    **{
        f'{start}{theirs}{end}': f'{start}{ours}{end}'
        for theirs, ours in (('vision', 'v'), ('text', 'l'))
        for start, end in (
            ('layer_norm_', '.'),
            ('attn.', '_proj.'),
            ('attn.values_', '_proj.'),
            ('attn.out_', '_proj.'),
        )
    },
}
_FFN = {r'fc1\.': 'ffn.layers.0.0.', r'fc2\.': 'ffn.layers.1.'}
_SELF_ATTENTION = {
    rf'self_attn\.{_PART}\.': r'self_attn.attn.in_proj_{\1}',
    r'self_attn\.': 'self_attn.attn.',
}
_TEXT_LAYER = {
    **_FFN,
    **_SELF_ATTENTION,
    r'layer_norm_before\.': 'norms.0.',
    r'layer_norm_after\.': 'norms.1.',
}
_DEFORMABLE_LAYER = {
    **_FFN,
    r'self_attn\.': 'self_attn.',
    r'self_attn_layer_norm\.': 'norms.0.',
    r'final_layer_norm\.': 'norms.1.',
}
_DECODER_LAYER = {
    **_FFN,
    **_SELF_ATTENTION,
    rf'encoder_attn_text\.{_PART}\.': r'cross_attn_text.attn.in_proj_{\1}',
    r'encoder_attn_text\.': 'cross_attn_text.attn.',
    r'encoder_attn\.': 'cross_attn.',
    r'self_attn_layer_norm\.': 'norms.0.',
    r'encoder_attn_text_layer_norm\.': 'norms.1.',
    r'encoder_attn_layer_norm\.': 'norms.2.',
    r'final_layer_norm\.': 'norms.3.',
}
_SWIN = r'model\.backbone\.conv_encoder\.model\.'
_ENCODER = r'model\.encoder\.layers\.(\d+)\.'
_LAYERS = (  # the layer's pattern, its replacement, and the table for the rest of the key
    (_SWIN + r'encoder\.layers\.(\d+\.blocks\.\d+)\.', r'backbone.stages.\1.', _SWIN_BLOCK),
    (_ENCODER + r'fusion_layer\.', r'encoder.fusion_layers.\1.', _FUSION_LAYER),
    (_ENCODER + r'text_enhancer_layer\.', r'encoder.text_layers.\1.', _TEXT_LAYER),
    (_ENCODER + r'deformable_layer\.', r'encoder.layers.\1.', _DEFORMABLE_LAYER),
    (r'model\.decoder\.layers\.(\d+)\.', r'decoder.layers.\1.', _DECODER_LAYER),
)
_HEAD = r'(?:model\.decoder\.)?'  # one module under two names, of which a file may have either
_OTHERS = {
    _SWIN + r'embeddings\.patch_embeddings\.': 'backbone.patch_embed.',
    _SWIN + r'embeddings\.norm\.': 'backbone.patch_embed.norm.',
    _SWIN + r'encoder\.layers\.(\d+\.downsample)\.': r'backbone.stages.\1.',
    **{_SWIN + rf'hidden_states_norms\.stage{k + 1}\.': f'backbone.norm{k}.' for k in range(4)},
    r'model\.text_backbone\.': 'language_model.language_backbone.body.model.',
    r'model\.text_projection\.': 'text_feat_map.',
    r'model\.level_embed$': 'level_embed',
    r'model\.enc_output\.': 'memory_trans_fc.',
    r'model\.enc_output_norm\.': 'memory_trans_norm.',
    r'model\.query_position_embeddings\.': 'query_embedding.',
    r'model\.decoder\.layer_norm\.': 'decoder.norm.',
    r'model\.decoder\.reference_points_head\.': 'decoder.ref_point_head.',
    _HEAD + r'class_embed\.': 'bbox_head.cls_branches.',
    **{  # mmdet's box branches count their ReLUs
        _HEAD + rf'bbox_embed\.(\d+)\.layers\.{k}\.': rf'bbox_head.reg_branches.\1.{2 * k}.'
        for k in range(3)
    },
}
_UNUSED = _SWIN + r'swin\.layernorm\.'  # transformers 5 saves a final norm that it never runs


def is_transformers_layout(state: dict) -> bool:
    """Tell the weights that transformers saves from those in mmdet's names."""
    return any(str(key).startswith('model.text_backbone.') for key in state)


def from_transformers(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """Convert the weights that transformers saves. Those in mmdet's layout are returned as given.

    A key that has no place keeps its name, for strict loading to report.

    Raises:
        ValueError: If a head is stored twice with different values, or a part of a weight is amiss.
    """
    if not is_transformers_layout(state):
        return state
    layers = _count(state, r'model\.decoder\.layers\.')
    extra_level = _count(state, _SWIN + r'hidden_states_norms\.stage')
    neck = {
        rf'model\.input_proj_vision\.{level}\.{index}\.': f'neck.{place}.{part}.'
        for level, place in ((extra_level, 'extra_convs.0'), (r'(\d+)', r'convs.\1'))
        for index, part in enumerate(('conv', 'gn'))
    }
    converted: dict[str, Tensor] = {}
    for key, value in state.items():
        if re.match(_UNUSED, key):
            continue
        # mmdet keeps the encoder's heads after the decoder's.
        name = re.sub(r'^model\.encoder_output_(\w+_embed)\.', rf'\1.{layers}.', key)
        name = _rename_in_layer(name) or rename(name, _OTHERS) or rename(name, neck) or key
        if re.match(r'backbone\.stages\.\d+\.downsample\.', name):
            value = _channel_major(value, key)
        elif name.startswith('bbox_head.cls_branches.'):
            value = value.flatten()  # a scalar in transformers
        if name in converted and not torch.equal(converted[name], value):
            raise ValueError(f'{key} is stored under two names, with different values')
        converted[name] = value
    return _copy_shared_heads(_join_parts(converted), layers)


def _count(state: dict[str, Tensor], prefix: str) -> int:
    """Count the different numbers that follow a pattern."""
    return len({match[1] for key in state if (match := re.match(prefix + r'(\d+)\.', key))})


def _rename_in_layer(key: str) -> str | None:
    for pattern, layer, table in _LAYERS:
        if (match := re.match(pattern, key)) and (rest := rename(key[match.end() :], table)):
            return match.expand(layer) + rest
    return None


def _channel_major(weight: Tensor, key: str) -> Tensor:
    """Reorder the inputs of Swin's patch merging.

    transformers lays out a 2 x 2 patch as (column, row, channel), mmdet as (channel, row, column).
    """
    if not weight.dim() or weight.size(-1) % 4:
        raise ValueError(f'{key} is {tuple(weight.shape)}, which is not four neighbours wide')
    return weight.unflatten(-1, (2, 2, -1)).transpose(-1, -3).flatten(-3)


def _join_parts(state: dict[str, Tensor]) -> dict[str, Tensor]:
    joined = {key: value for key, value in state.items() if not re.search(rf'{{{_PART}}}', key)}
    for template in {re.sub(rf'{{{_PART}}}', '{}', key) for key in state.keys() - joined.keys()}:
        keys = [template.replace('{}', f'{{{part}}}') for part in _PARTS]
        name = template.replace('{}', '')
        if any(key not in state or state[key].shape != state[keys[0]].shape for key in keys):
            raise ValueError(f'{name} needs a query, a key and a value of one shape')
        joined[name] = torch.cat([state[key] for key in keys])
    return joined


def _copy_shared_heads(state: dict[str, Tensor], layers: int) -> dict[str, Tensor]:
    """A head that all decoder layers share is saved for the first only."""
    copies: dict[str, Tensor] = {}
    for head in ('bbox_head.cls_branches.', 'bbox_head.reg_branches.'):
        own = tuple(f'{head}{layer}.' for layer in range(1, layers))
        if not any(key.startswith(own) for key in state):
            first = [key for key in state if key.startswith(f'{head}0.')]
            copies |= {key.replace(f'{head}0.', name): state[key] for key in first for name in own}
    return {**state, **copies}
