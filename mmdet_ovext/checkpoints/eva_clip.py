"""EVA-CLIP's checkpoint layout, which CLIPSelf and DeCLIP keep, in open_clip's and timm's names."""

import re
from collections.abc import Mapping

from torch import Tensor

_RENAMES = (
    ('attn.q_bias', 'attn.q_proj.bias'),
    ('attn.v_bias', 'attn.v_proj.bias'),
    ('attn.inner_attn_ln.', 'attn.norm.'),
    ('mlp.w1.', 'mlp.fc1_g.'),  # the gate, which takes the SiLU
    ('mlp.w2.', 'mlp.fc1_x.'),
    ('mlp.ffn_ln.', 'mlp.norm.'),
    ('mlp.w3.', 'mlp.fc2.'),
)
_ROPE_TABLE = re.compile(r'.*\.rope\.freqs_(cos|sin)')  # they follow from the grid's size


def from_eva_clip(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Rename the image tower. The text tower's names are open_clip's already."""
    return {_rename(key): value for key, value in state.items() if not _ROPE_TABLE.fullmatch(key)}


def is_eva_clip(state: Mapping[str, Tensor]) -> bool:
    return 'visual.cls_token' in state


def _rename(key: str) -> str:
    if not key.startswith('visual.'):
        return key
    for theirs, ours in _RENAMES:
        key = key.replace(theirs, ours)
    return key.replace('visual.', 'visual.trunk.', 1)
