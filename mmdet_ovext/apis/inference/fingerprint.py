"""Hashes that tell whether two models give the same answers, wherever their files are."""

from mmengine.config import Config
from torch import nn

from ...checkpoints.loading import is_required
from ...storage import digest, hash_json
from .pipeline import pipeline_steps

# They leave the pixels alone. Sink settings can be overridden, so they are compared on their own.
_IDLE_STEPS = (
    *('LoadPicture', 'LoadImageFromFile', 'LoadAnnotations'),
    *('PackDetInputs', 'SinkPromptTransform'),
)
_LENGTH = 16  # hex digits


def config_digest(config: Config) -> str:
    """Hash the parts of a config that act on a photo: the model, and the test pipeline."""
    model = {key: value for key, value in config.model.items() if key != 'train_cfg'}
    steps = [step for step in pipeline_steps(config) if step['type'] not in _IDLE_STEPS]
    return hash_json([model, steps])[:_LENGTH]


def weights_digest(model: nn.Module) -> str:
    """Hash the weights in a model, except those that a checkpoint may leave as they were built."""
    state = model.state_dict()
    keys = sorted(key for key in state if is_required(model, key))
    return digest(part for key in keys for part in (key, state[key]))[:_LENGTH]
