"""What ``OVDQUO`` needs of its backbone and head."""

import inspect

from torch import nn

from .head import WildcardMatchingHead


def check_parts(backbone: nn.Module, head: nn.Module) -> None:
    """Refuse a backbone or head that was written for mmdet's detectors."""
    takes_sizes = len(inspect.signature(backbone.forward).parameters) > 1
    members = ('text', 'embed_dims', 'padded_shape')
    if not (takes_sizes and all(hasattr(backbone, name) for name in members)):
        raise ValueError(
            f"{type(backbone).__name__} belongs in mmdet's detectors: OVDQUO needs a backbone that "
            'embeds regions and text, such as CLIPResNet or CLIPViT (see docs/extending.md)'
        )
    if not isinstance(head, WildcardMatchingHead):
        raise ValueError(
            f"{type(head).__name__} belongs in mmdet's detectors: OVDQUO needs a "
            'WildcardMatchingHead, or a subclass, as model.bbox_head'
        )
