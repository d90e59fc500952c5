"""A region prompt in a file of CORA's, or in a checkpoint of ours."""

import torch
from torch import Tensor

from .loading import read_state_dict

PROMPT_KEYS = ('backbone.region_prompt', 'attnpool.positional_embedding')  # ours and CORA's


def read_region_prompt(path: str, shape: torch.Size) -> Tensor:
    """Return the table that replaces the attention pool's position embedding."""
    state = read_state_dict(path)
    tables = [state[key] for key in PROMPT_KEYS if key in state]
    if [table.shape for table in tables] != [shape]:
        found = {key: tuple(value.shape) for key, value in list(state.items())[:3]}
        raise ValueError(
            f'{path} is no region prompt for this CLIP: it should hold one of {PROMPT_KEYS} with '
            f'shape {tuple(shape)}, and starts with {found}'
        )
    return tables[0]
