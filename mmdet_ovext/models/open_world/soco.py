"""SoCo's self-supervised ResNet and FPN (Wei et al., 2021), from which the paper starts OLN."""

from torch import nn

from ...checkpoints.loading import fit_state_dict, read_state_dict


def load_soco(backbone: nn.Module, neck: nn.Module, path: str) -> None:
    """Load a checkpoint of SoCo's pre-training, or its conversion for mmdet, strictly.

    Its RoI head, which has another shape than OLN's, and its momentum copies are passed over.
    """
    parts = dict(encoder='backbone', backbone='backbone', neck='neck')
    state = {}
    for key, value in read_state_dict(path, under=['model']).items():
        part, _, rest = key.partition('.')
        if part in parts:
            state[f'{parts[part]}.{rest}'] = value
    trunk = nn.ModuleDict(dict(backbone=backbone, neck=neck))
    trunk.load_state_dict(fit_state_dict(trunk, state, path))
