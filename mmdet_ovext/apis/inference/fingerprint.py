"""What tells whether two models give the same answers, wherever their files are."""

import os
import random
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from mmengine.config import Config
from torch import nn

from ...checkpoints.loading import is_required
from ...storage import digest, hash_file, hash_json
from .pipeline import pipeline_steps

# They leave the pixels alone. Sink settings can be overridden, so they are compared on their own.
_IDLE_STEPS = (
    *('LoadPicture', 'LoadImageFromFile', 'LoadAnnotations'),
    *('PackDetInputs', 'SinkPromptTransform'),
)
_REPOSITORY_FILES = ('config.json', 'open_clip_config.json')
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


def files_digest(config: Config) -> str | None:
    """Hash the local files that a model's config names, such as a CLIP or a text table, if any."""
    hashes = list(map(hash_file, _named_files(config.model)))
    return hash_json(hashes)[:_LENGTH] if hashes else None


def _named_files(value: object) -> Iterator[Path]:
    if isinstance(value, dict | list | tuple):
        for item in [value[key] for key in sorted(value)] if isinstance(value, dict) else value:
            yield from _named_files(item)
    elif isinstance(value, str):
        path = Path(value.removeprefix('local-dir:'))
        if path.suffix and os.path.isfile(path):
            yield path
        elif any(os.path.isfile(path / name) for name in _REPOSITORY_FILES):
            yield from sorted(file for file in path.iterdir() if file.is_file())


def reference_picture() -> np.ndarray:
    """Return 640 x 480 BGR pixels of ellipses of every size. Calibrations rely on each pixel."""
    draw = random.Random(0).random  # the one method whose sequence Python keeps across versions
    y, x = np.arange(480, dtype=np.int64)[:, None], np.arange(640, dtype=np.int64)
    picture = np.full((480, 640, 3), 128, np.uint8)
    for step in range(48):
        reach = 1000 // (step + 4)
        cx, cy, a, b, *color = (int(n * draw()) for n in (640, 480, reach, reach, 256, 256, 256))
        a, b = a + 8, b + 8
        picture[(b * (x - cx)) ** 2 + (a * (y - cy)) ** 2 <= (a * b) ** 2] = color
    return picture
