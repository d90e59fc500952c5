"""Three scales from a ViT, all of whose blocks have the same one."""

from collections.abc import Sequence
from typing import Any

import torch.nn.functional as F
from mmdet.models import ChannelMapper
from mmdet.registry import MODELS
from torch import Tensor, nn


@MODELS.register_module()
class ViTNeck(ChannelMapper):
    """Doubles the first map, keeps the second and halves the third, then maps their channels.

    Args:
        in_channels: Of the three maps.
        **kwargs: ``ChannelMapper``'s.
    """

    def __init__(self, in_channels: list[int], **kwargs: Any) -> None:
        super().__init__(in_channels, **kwargs)
        self.upsample = nn.ConvTranspose2d(in_channels[0], in_channels[0], 2, stride=2)

    def forward(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        if len(inputs) != 3:
            raise ValueError(f'ViTNeck needs three backbone.out_indices, not {len(inputs)}')
        early, middle, late = inputs
        return super().forward([self.upsample(early), middle, F.max_pool2d(late, 2)])
