"""Reading and writing weights, strictly and without running code from them."""

from . import repository
from .hooks import AtomicCheckpointHook, StrictLoadHook
from .loading import StrictLoading, load_weights, read_state_dict
from .safetensors_file import publish_weights

__all__ = [
    'AtomicCheckpointHook',
    'StrictLoadHook',
    'StrictLoading',
    'load_weights',
    'publish_weights',
    'read_state_dict',
    'repository',
]
