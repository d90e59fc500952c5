"""Reading and writing weights, strictly and without running code from them."""

from . import repository
from .hooks import StrictLoadHook
from .loading import StrictLoading, load_weights, read_state_dict
from .safetensors_file import publish_weights
from .saving import AtomicCheckpointHook, latest_checkpoint

__all__ = [
    'AtomicCheckpointHook',
    'StrictLoadHook',
    'StrictLoading',
    'latest_checkpoint',
    'load_weights',
    'publish_weights',
    'read_state_dict',
    'repository',
]
