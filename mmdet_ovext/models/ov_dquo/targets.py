"""A batch's ground truth and unknown boxes as padded tensors."""

from typing import NamedTuple

import torch
from mmdet.structures import SampleList
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy, bbox_xyxy_to_cxcywh
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

AREA_EPS = 1e-6


class Targets(NamedTuple):
    """G slots per image, of which ``valid`` marks those in use."""

    boxes: Tensor  # (B, G, 4), cxcywh as fractions of the image
    labels: Tensor  # (B, G); unknown boxes have the wildcard's
    weights: Tensor  # (B, G), foreground probability
    valid: Tensor  # (B, G)
    unknown: Tensor  # (B, G), a subset of valid
    image_sizes: tuple[tuple[int, int], ...] = ()  # each image's height and width

    def gather(self, slots: Tensor) -> 'Targets':
        """Pick slots per image: (..., B, Q) in, (..., B, Q) fields out. Slot -1 is not valid."""
        images = torch.arange(len(self.boxes), device=slots.device)[:, None]
        boxes, labels, weights, valid, unknown = (field[images, slots] for field in self[:5])
        used = slots >= 0
        return Targets(boxes, labels, weights, valid & used, unknown & used, self.image_sizes)

    def to_pixels(self, boxes: Tensor) -> Tensor:
        """Scale (..., B, N, 4) fractions by the size of their images."""
        return boxes * boxes.new_tensor(self.image_sizes).flip(1).repeat(1, 2)[:, None]


def collate_targets(samples: SampleList, wildcard_label: int) -> Targets:
    """Pad the ``gt_instances`` of a batch. G is at least 1, so no caller meets an empty axis."""
    rows = []
    for sample in samples:
        gt = sample.gt_instances
        if 'weights' not in gt:
            raise ValueError('OV-DQUO needs PackOVInputs at the end of the training pipeline')
        height, width = sample.img_shape
        boxes = bbox_xyxy_to_cxcywh(gt.bboxes / gt.bboxes.new_tensor([width, height] * 2))
        valid = (boxes[:, 2:] > 0).all(dim=1)
        unknown = valid & (gt.labels < 0)
        labels = gt.labels.masked_fill(gt.labels < 0, wildcard_label)
        rows.append((boxes, labels, gt.weights, valid, unknown))
    boxes, labels, weights, valid, unknown = map(_pad, zip(*rows, strict=True))
    sizes = tuple(sample.img_shape for sample in samples)
    return Targets(boxes, labels, weights, valid, unknown, sizes)


def _pad(rows: tuple[Tensor, ...]) -> Tensor:
    one_slot = rows[0].new_zeros(1, *rows[0].shape[1:])
    return pad_sequence([*rows, one_slot], batch_first=True)[:-1]


def overlaps(a: Tensor, b: Tensor, *, mode: str = 'iou', aligned: bool = False) -> Tensor:
    """The IoU or GIoU of cxcywh fractions: (..., N, M), or (..., N) for ``aligned`` pairs."""
    a, b = bbox_cxcywh_to_xyxy(a), bbox_cxcywh_to_xyxy(b)
    if not aligned:
        a, b = a[..., :, None, :], b[..., None, :, :]
    return corner_overlaps(a, b, mode=mode)


def corner_overlaps(a: Tensor, b: Tensor, *, mode: str, eps: float = AREA_EPS) -> Tensor:
    """The IoU or GIoU of pairs of xyxy fractions, which broadcast.

    As in the release, ``eps`` is added to the denominators, where mmdet's ``bbox_overlaps`` takes
    it as their floor. That lowers the IoU of a small box by a visible amount.
    """
    lower, upper = torch.minimum(a, b), torch.maximum(a, b)
    shared = _area(upper[..., :2], lower[..., 2:])
    union = _area(a[..., :2], a[..., 2:]) + _area(b[..., :2], b[..., 2:]) - shared
    iou = shared / (union + eps)
    if mode == 'iou':
        return iou
    hull = _area(lower[..., :2], upper[..., 2:])
    return iou - (hull - union) / (hull + eps)


def _area(top_left: Tensor, bottom_right: Tensor) -> Tensor:
    width, height = (bottom_right - top_left).clamp(min=0).unbind(dim=-1)
    return width * height
