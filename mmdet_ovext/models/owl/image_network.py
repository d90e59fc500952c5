"""Everything that OWL computes from an image before it sees a name."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy
from torch import Tensor, nn

GROUP_MARGIN = 0.01  # logits: a member that is asked for too wins over its group, despite rounding


class TokenFeatures(NamedTuple):
    """The outputs of an image's tokens, in fp32. A batch has a leading dimension B.

    Attributes:
        boxes: (Q, 4) xyxy fractions of the image, not clipped.
        embeddings: (Q, D) unit vectors.
        shifts: (Q,) added to the cosine with a query.
        scales: (Q,) positive factors that turn that sum into a logit.
    """

    boxes: Tensor
    embeddings: Tensor
    shifts: Tensor
    scales: Tensor

    def logits(self, query: Tensor) -> Tensor:
        """Score every token against one (D,) query, or the best of a group's (K, D): (Q,).

        The queries of C names, stacked as (C, 1, D), give (C, Q).
        """
        if query.dim() == 3:
            return (query[:, 0] @ self.embeddings.T + self.shifts) * self.scales
        if query.dim() == 1:
            return (self.embeddings @ query + self.shifts) * self.scales
        best = (self.embeddings @ query.T).amax(dim=1)
        return (best + self.shifts) * self.scales - GROUP_MARGIN


class ImageNetwork(nn.Module):
    """The ViT and both heads, from tensors to tensors. The heads run in fp32 under autocast.

    Args:
        detector: transformers' OWL-ViT or OWLv2 detector, whose layers this module shares.
    """

    def __init__(self, detector: Any) -> None:
        super().__init__()
        self.vit = getattr(detector, detector.config.model_type).vision_model
        self.norm = detector.layer_norm
        self.box_head = detector.box_head
        self.class_head = detector.class_head
        self.image_size = detector.config.vision_config.image_size
        self.patch_size = detector.config.vision_config.patch_size
        self.training = detector.training

    def forward(self, pixels: Tensor) -> TokenFeatures:
        """Encode normalised (B, 3, H, W) images. At a new size, positions are interpolated."""
        height, width = map(int, pixels.shape[2:])
        resized = (height, width) != (self.image_size, self.image_size)
        tokens = self.vit(pixels, interpolate_pos_encoding=resized)[0]
        with torch.autocast(pixels.device.type, enabled=False):
            tokens = self.vit.post_layernorm(tokens.float())
            tokens = self.norm(tokens[:, 1:] * tokens[:, :1])  # merges the class token into each
            prior = box_prior(height // self.patch_size, width // self.patch_size).to(tokens)
            embeddings = self.class_head.dense0(tokens)
            return TokenFeatures(
                boxes=bbox_cxcywh_to_xyxy((self.box_head(tokens) + prior).sigmoid()),
                embeddings=embeddings / (embeddings.norm(dim=-1, keepdim=True) + 1e-6),
                shifts=self.class_head.logit_shift(tokens)[..., 0],
                scales=F.elu(self.class_head.logit_scale(tokens)[..., 0]) + 1,
            )


def box_prior(rows: int, columns: int) -> Tensor:
    """Return (Q, 4) cxcywh logits of patch-sized boxes, centred on each patch's far corner."""
    y, x = torch.meshgrid(torch.arange(1, rows + 1), torch.arange(1, columns + 1), indexing='ij')
    one = torch.ones_like(x)
    boxes = torch.stack([x / columns, y / rows, one / columns, one / rows], dim=-1).flatten(0, 1)
    return torch.log(boxes + 1e-4) - torch.log1p(-boxes + 1e-4)
