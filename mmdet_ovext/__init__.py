"""Trustworthy open-vocabulary detection for MMDetection.

Importing the package repairs the stack where it needs it, then registers everything in mmdet's
own registries.
"""

import os

# ONNX Runtime reads this as it starts, and older versions of torch.onnx import it.
os.environ['ORT_DISABLE_TELEMETRY'] = '1'

from . import compat  # must come first: mmdet does not import without it

# isort: split
from . import checkpoints, datasets, engine, evaluation, models, visualization
from .apis import OVInferencer
from .paths import config_path

__all__ = ['OVInferencer', 'config_path']
