"""Reading and writing weights, strictly and without running code from them."""

from .hooks import AtomicCheckpointHook, StrictLoadHook
from .loading import load_weights, read_state_dict
from .safetensors_file import publish_weights

__all__ = [
    'AtomicCheckpointHook',
    'StrictLoadHook',
    'load_weights',
    'publish_weights',
    'read_state_dict',
]
