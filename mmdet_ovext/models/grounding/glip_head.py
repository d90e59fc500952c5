"""The forward pass of mmdet's ``VLFusionModule`` for testing, on the same weights.

Vision features stay (P, N, D) with channels last throughout, which suits the fusion, the
deformable convolutions and the 1 x 1 heads alike.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from mmdet.models.dense_heads.atss_vlfusion_head import DyConv, VLFusionModule
from torch import Tensor

from ...ops.deform_conv import deform_conv
from .fusion import fuse
from .glip_text import Captions

Shapes = Sequence[Sequence[int]]  # the height and width of each scale


@torch.no_grad()
def run_tower(
    head: VLFusionModule,
    vision: Tensor,
    shapes: Shapes,
    captions: Captions,
    num_blocks: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Take one image's (1, N, D) features through the head's blocks, or the first ``num_blocks``.

    Returns:
        The (P, N, D) vision and (P, T, E) text features.
    """
    if not head.early_fuse:
        for block in head.dyhead_tower:
            vision = _dynamic_conv(block, vision, shapes)
        return vision.expand(len(captions.mask), -1, -1), captions.embedded
    text, log_copies = captions.hidden, captions.mask.log()
    for index in range(head.num_dyhead_blocks)[:num_blocks]:
        fusion, text_layer, block = head.dyhead_tower[3 * index : 3 * index + 3]
        vision, text = fuse(fusion.b_attn, vision, text, log_copies)
        language = dict(hidden=text, masks=captions.mask)  # new each time: the layer overwrites it
        text = text_layer(dict(visual=None, lang=language))['lang']['hidden']
        vision = _dynamic_conv(block, vision, shapes)
    return vision, text


def _dynamic_conv(block: DyConv, vision: Tensor, shapes: Shapes) -> Tensor:
    """Compute what ``block`` does: mix each scale of (P, N, D) features with its neighbours."""
    levels = _levels(vision, shapes)
    fields = [block.offset(level).float().contiguous() for level in levels]
    offsets, masks = [x[:, :18] for x in fields], [x[:, 18:].sigmoid() for x in fields]

    def convolve(index: int, sources: slice, targets: slice) -> list[Tensor]:
        conv, norm = block.dyconvs[index].conv, block.dyconvs[index].bn
        inputs = levels[sources], offsets[targets], masks[targets], conv.weight, conv.bias
        return [norm(x) for x in deform_conv(*inputs, stride=conv.stride[0], padding=1)]

    every, finer, coarser = slice(None), slice(-1), slice(1, None)
    branches = [[x] for x in convolve(1, every, every)]
    for branch, x in zip(branches[coarser], convolve(2, finer, coarser), strict=True):
        branch.append(x)
    for branch, x in zip(branches[finer], convolve(0, coarser, finer), strict=True):
        branch.append(F.interpolate(x, branch[0].shape[2:], mode='bilinear', align_corners=True))
    output = vision.new_empty(vision.shape)
    for branch, level in zip(branches, _levels(output, shapes), strict=True):
        _merge(block, branch, level)
    return output


def _levels(vision: Tensor, shapes: Shapes) -> list[Tensor]:
    """Return a (P, D, height, width) view of each scale."""
    parts = vision.split([height * width for height, width in shapes], dim=1)
    return [
        part.unflatten(1, tuple(shape)).permute(0, 3, 1, 2)
        for part, shape in zip(parts, shapes, strict=True)
    ]


def _merge(block: DyConv, branches: list[Tensor], output: Tensor) -> None:
    """Apply the scale attention and the dynamic ReLU to one scale's branches, using them up.

    A new map of the finest scale costs more than the arithmetic on it, so none is made.
    """
    gates = [block.h_sigmoid(block.attnconv(x)) / len(branches) for x in branches]
    merged = branches[0].mul_(gates[0])
    for branch, gate in zip(branches[1:], gates[1:], strict=True):
        merged.addcmul_(branch, gate)
    # The larger of two lines per channel, whose terms vary around those of a plain ReLU.
    terms = block.relu.fc(merged.mean((2, 3))).float() - 0.5
    slope, shift, other_slope, other_shift = terms[..., None, None].chunk(4, dim=1)
    other = torch.mul(merged, 2 * other_slope, out=branches[1]).add_(other_shift)
    torch.maximum(merged.mul_(2 * slope + 1).add_(shift), other, out=output)


def read_out(
    head: VLFusionModule, vision: Tensor, text: Tensor, shapes: Shapes
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the (P, N, T) token logits, (P, N) centerness logits and (P, N, 4) box deltas."""
    text = F.normalize(text, dim=2)
    keys = head.dot_product_projection_text(text / 2) / head.log_scale.exp()
    logits = torch.baddbmm((text @ head.bias_lang + head.bias0)[:, None], vision, keys.mT)
    centerness, deltas = (
        F.linear(vision, conv.weight.flatten(1), conv.bias)
        for conv in (head.centerness, head.bbox_pred)
    )
    levels = deltas.split([height * width for height, width in shapes], dim=1)
    deltas = torch.cat([scale(x) for scale, x in zip(head.scales, levels, strict=False)], dim=1)
    return logits, centerness[..., 0], deltas
