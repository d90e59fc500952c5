"""What a checkpoint was trained with: its classes, and the frozen networks that it leaves out."""

from collections.abc import Iterable

import torch
from torch import Tensor

from ..storage import digest

TRAINED_CLASSES = 'trained_classes'  # in a checkpoint's meta
SIGNATURE = 'frozen_signature'  # the buffer that identifies a frozen network

_SAMPLES = 16  # per tensor
# The files in weights/ hold no signatures. Each is known by the digest of its level embedding.
_SHIPPED = {
    '6ead158502e5e91519b4ac2021004629': {  # ov-dquo-mini: OpenAI's RN50
        'backbone': 'ef869299c08cf5cda37c0b7a17d9cb3a'
    },
    '6bf941a414ca8ae97d26cf2accfcce8f': {  # gdino-mini: bert-base-uncased
        'language_model.language_backbone.body': '1e3b7983522ff7d6a4d77cc3f773d158'
    },
}


def trained_classes(meta: dict) -> set[str]:
    """Return the classes of a checkpoint's own training, and of every run that it started from."""
    names = set(meta.get(TRAINED_CLASSES, ()))
    metainfo = meta.get('dataset_meta') or {}
    for part in metainfo if isinstance(metainfo, list) else [metainfo]:  # ConcatDataset's is a list
        names.update(part.get('base_classes') or part.get('classes') or ())
    return names


def signature(weights: Iterable[Tensor], wiring: str = '') -> Tensor:
    """Identify a network, and how it is run, in 16 bytes.

    Training moves nearly every weight, so a few of each tensor tell networks apart, without a pass
    over hundreds of megabytes at each start. They are rounded, so that an fp16 copy is the same.
    """
    flat = (weight.detach().flatten() for weight in weights)
    samples = [x[:: max(1, len(x) // _SAMPLES)].half() for x in flat]
    return from_hex(digest([wiring, torch.cat(samples)]))


def from_hex(digits: str) -> Tensor:
    """Return a digest in the form that a state dict holds it."""
    return torch.tensor(list(bytes.fromhex(digits)), dtype=torch.uint8)


def with_known_signatures(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """Add their signatures to the weights that ship with the package."""
    if 'level_embed' not in state:
        return state
    known = _SHIPPED.get(digest([state['level_embed'].half()]), {})
    return {f'{owner}.{SIGNATURE}': from_hex(digits) for owner, digits in known.items()} | state
