"""CLIP weights in a file of open_clip's, EVA-CLIP's, CLIPSelf's or DeCLIP's."""

from pathlib import Path

from torch import Tensor

from .eva_clip import from_eva_clip, is_eva_clip
from .loading import read_state_dict

_TEMPERATURES = ('logit_scale', 'text.logit_scale')  # detection has a fixed one


def read_clip(path: str | Path) -> dict[str, Tensor]:
    """Return the file's towers under open_clip's names."""
    state = read_state_dict(path, under=('model', 'module'))
    state = {key: value for key, value in state.items() if key not in _TEMPERATURES}
    return from_eva_clip(state) if is_eva_clip(state) else state
