"""Denoising text queries."""

from typing import NamedTuple

import torch
from mmdet.models.layers import inverse_sigmoid
from mmdet.registry import MODELS
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy, bbox_xyxy_to_cxcywh
from torch import Tensor, nn

from .targets import Targets


class DenoisingQueries(NamedTuple):
    """N slots per image: group after group, each U positives and then U negatives."""

    content: Tensor  # (B, N, width)
    boxes: Tensor  # (B, N, 4), cxcywh
    positive: Tensor  # (B, N); slots that an image does not use are negatives
    weights: Tensor  # (B, N), the foreground probability of a positive, else 1
    num_groups: int

    def attention_mask(self, num_queries: int) -> Tensor:
        """Return what each query may not see, with the ordinary ones last: (N + Q, N + Q).

        A group is hidden from all but itself. Everyone sees the ordinary queries.
        """
        slots = self.content.size(1)
        index = torch.arange(slots + num_queries, device=self.content.device)
        group = (index // (slots // self.num_groups)).clamp(max=self.num_groups)
        return (group[:, None] != group) & (index < slots)


def move_corners(boxes: Tensor, shifts: Tensor) -> Tensor:
    """Equation 11: move x1, y1, x2, y2 by ``shifts`` times half the size; cxcywh in and out."""
    half = torch.cat([boxes[..., 2:], boxes[..., 2:]], dim=-1) / 2
    moved = bbox_xyxy_to_cxcywh((bbox_cxcywh_to_xyxy(boxes) + shifts * half).clamp(0, 1))
    return inverse_sigmoid(moved, eps=1e-3).sigmoid()  # corners may have crossed


def denoising_sources(targets: Targets) -> Targets:
    """Pick each image's unknown boxes, (B, U). A batch with none lends its first known box."""
    chosen = targets.unknown
    if not chosen.any():
        chosen = targets.valid & (targets.valid.flatten().cumsum(0) == 1).view_as(chosen)
    chosen, slots = chosen.byte().sort(dim=1, descending=True, stable=True)
    most = max(1, int(chosen.sum(dim=1).max()))
    return targets.gather(slots.masked_fill(chosen == 0, -1)[:, :most])


@MODELS.register_module()
class DenoisingTextQueryGenerator(nn.Module):
    """Makes queries that teach the decoder to tell an unknown object from the area around it.

    It follows the release: a query is a learned label embedding plus a text. Any slot's label may
    be redrawn. Positives keep the wildcard's text regardless, and negatives take their label's.

    Args:
        num_classes: How many label embeddings the classes get; more classes than that share them.
        embed_dims: The decoder's width; the detector sets it.
        num_positives: Positive slots per image, shared out among as many groups as fit.
        flip_prob: The probability that a label is redrawn, from the classes and the wildcard.
        box_noise_scale: Scales how far corners move: up to half the box's size for positives,
            and between half and all of it for negatives.
    """

    def __init__(
        self,
        *,
        num_classes: int,
        embed_dims: int,
        num_positives: int = 100,
        flip_prob: float = 0.25,
        box_noise_scale: float = 1.0,
    ) -> None:
        super().__init__()
        self.label_embedding = nn.Embedding(num_classes + 1, embed_dims)
        self.num_positives = num_positives
        self.flip_prob = flip_prob
        self.box_noise_scale = box_noise_scale

    def forward(self, targets: Targets, text: Tensor, wildcard_label: int) -> DenoisingQueries:
        """Build the queries from projected text, (C + 1, width), which includes the wildcard's."""
        sources = denoising_sources(targets)
        batch, most = sources.valid.shape
        num_groups = max(1, self.num_positives // most)
        index = torch.arange(num_groups * 2 * most, device=text.device).expand(batch, -1)
        slots = sources.gather(index % most)
        negative = index // most % 2 == 1

        flip = torch.rand_like(slots.weights) < self.flip_prob
        labels = torch.where(flip, torch.randint_like(slots.labels, len(text)), slots.labels)
        text_labels = labels.masked_fill(~negative, wildcard_label)
        last = self.label_embedding.num_embeddings - 1  # the wildcard's row
        rows = (labels % last).masked_fill(labels == wildcard_label, last)
        content = self.label_embedding(rows) + text[text_labels]

        signs = torch.randint_like(slots.boxes, 2) * 2 - 1
        shifts = signs * (torch.rand_like(slots.boxes) + negative[..., None])
        boxes = move_corners(slots.boxes, self.box_noise_scale * shifts)

        unused, positive = ~slots.valid[..., None], slots.valid & ~negative
        return DenoisingQueries(
            content.masked_fill(unused, 0),
            boxes.masked_fill(unused, 0.5),
            positive,
            slots.weights.masked_fill(~positive, 1),
            num_groups,
        )
