"""SoCo's self-supervised ResNet and FPN (Wei et al., 2021), from which the paper starts OLN."""

from mmengine.runner.checkpoint import CheckpointLoader
from torch import nn

from ...checkpoints.loading import fit_state_dict, state_dict_of


def load_soco(backbone: nn.Module, neck: nn.Module, path: str) -> None:
    """Load a checkpoint of SoCo's pre-training, or its conversion for mmdet, strictly.

    Its RoI head, which has another shape than OLN's, and its momentum copies are passed over.
    """
    checkpoint = CheckpointLoader.load_checkpoint(path, 'cpu')
    parts = dict(encoder='backbone', backbone='backbone', neck='neck')
    state = {}
    for key, value in state_dict_of(checkpoint.get('model', checkpoint), path).items():
        part, _, rest = key.partition('.')
        if part in parts:
            state[f'{parts[part]}.{rest}'] = value
    trunk = nn.ModuleDict(dict(backbone=backbone, neck=neck))
    trunk.load_state_dict(fit_state_dict(trunk, state, path))
