"""Each stand-in is called through mmcv's own wrappers, and compared with two oracles.

One is the op's definition, written out here. The other is compiled mmcv, where it is installed.
That has no CPU kernel for focal loss or deformable attention, so their oracles are mmdet's and
mmcv's own Python versions on every stack.
"""

import importlib
import itertools

import mmcv.ops
import pytest
import torch
import torch.nn.functional as F
from mmcv.ops.multi_scale_deform_attn import (
    MultiScaleDeformableAttnFunction,
    multi_scale_deformable_attn_pytorch,
)
from mmdet.models.losses.focal_loss import py_sigmoid_focal_loss

from mmdet_ovext.compat import REPAIRS, mmcv_stand_ins

WRAPPERS = ('nms', 'roi_align', 'modulated_deform_conv', 'focal_loss', 'multi_scale_deform_attn')
NEEDS_COMPILED = pytest.mark.skipif(REPAIRS['mmcv_ext'], reason='needs compiled mmcv')
oracles = pytest.mark.parametrize(
    'compiled', [False, pytest.param(True, marks=NEEDS_COMPILED)], ids=['definition', 'compiled']
)


@pytest.fixture
def use_stand_ins(monkeypatch):
    torch.manual_seed(0)

    def use():
        for name in WRAPPERS:
            module = importlib.import_module(f'mmcv.ops.{name}')
            monkeypatch.setattr(module, 'ext_module', mmcv_stand_ins)

    return use


def with_gradients(function, *tensors):
    leaves = [tensor.clone().requires_grad_() for tensor in tensors]
    output = function(*leaves)
    direction = (torch.arange(output.numel()) + 1).sin().view_as(output).to(output)
    return output, *torch.autograd.grad(output, leaves, direction)


def sample(maps, x, y, padding):
    """Bilinear samples of (B, C, H, W) maps at (B, h, w) pixel positions."""
    grid = torch.stack([(2 * x + 1) / maps.size(3) - 1, (2 * y + 1) / maps.size(2) - 1], -1)
    return F.grid_sample(maps, grid, padding_mode=padding, align_corners=False)


def greedy_nms(boxes, scores, threshold, offset):
    def area(low, high):
        return (high - low + offset).clamp(min=0).prod(-1)

    low, high = boxes[:, :2], boxes[:, 2:]
    overlap = area(low[:, None].maximum(low), high[:, None].minimum(high))
    iou = overlap / (area(low, high)[:, None] + area(low, high) - overlap)
    kept = []
    for i in scores.argsort(descending=True).tolist():
        if (iou[i, kept] <= threshold).all():
            kept.append(i)
    return kept


@oracles
@pytest.mark.parametrize('offset', [0, 1])
@pytest.mark.parametrize('count', [0, 200])
def test_nms(use_stand_ins, compiled, offset, count):
    corners = torch.randint(0, 12, (count, 2)).float()  # small whole boxes: IoUs of exactly 0.5
    boxes = torch.cat([corners, corners + torch.randint(1, 6, (count, 2))], 1)
    scores = torch.rand(count)
    if compiled:
        expected = mmcv.ops.nms(boxes, scores, 0.5, offset)[1].tolist()
    else:
        expected = greedy_nms(boxes, scores, 0.5, offset)
    use_stand_ins()
    assert mmcv.ops.nms(boxes, scores, 0.5, offset)[1].tolist() == expected


def averaged_samples(maps, rois, size, scale, ratio, aligned):
    pooled = []
    for image, *box in rois.tolist():
        x1, y1, x2, y2 = (side * scale - 0.5 * aligned for side in box)
        axes = []
        for start, extent, bins in ((y1, y2 - y1, size[0]), (x1, x2 - x1, size[1])):
            extent = extent if aligned else max(extent, 1)
            steps = bins * (ratio or int(-(-extent // bins)))
            axes.append(start + (torch.arange(steps).double() + 0.5) * extent / steps)
        y, x = torch.meshgrid(*axes, indexing='ij')
        inside = (x >= -1) & (x <= maps.size(3)) & (y >= -1) & (y <= maps.size(2))
        samples = sample(maps[int(image), None], x[None], y[None], 'border') * inside
        pooled.append(F.adaptive_avg_pool2d(samples, size))
    return torch.cat(pooled)


@oracles
@pytest.mark.parametrize('ratio', [0, 2])
@pytest.mark.parametrize('aligned', [True, False])
def test_roi_align(use_stand_ins, compiled, ratio, aligned):
    maps = torch.randn(2, 3, 9, 12).double()
    rois = torch.tensor([[0, 1.3, 2, 17, 15.1], [1, -7, -5.2, 30, 9], [1, 5, 5, 5.6, 5.9]]).double()

    def op(x):
        return mmcv.ops.roi_align(x, rois, (2, 3), 0.5, ratio, 'avg', aligned)

    def definition(x):
        return averaged_samples(x, rois, (2, 3), 0.5, ratio, aligned)

    expected = with_gradients(op if compiled else definition, maps)
    use_stand_ins()
    torch.testing.assert_close(with_gradients(op, maps), expected)


def shifted_taps(x, offset, mask, weight, bias, stride, padding, dilation, groups, offset_groups):
    rows, columns = (torch.arange(n) * stride - padding for n in mask.shape[2:])
    offset, mask = offset.unflatten(1, (offset_groups, 3, 3, 2)), mask.unflatten(1, (-1, 3, 3))
    output = 0 if bias is None else bias[:, None, None]
    for i, j in itertools.product(range(3), repeat=2):
        taps = []
        for g, part in enumerate(x.chunk(offset_groups, 1)):
            dy, dx = offset[:, g, i, j].unbind(1)
            at = columns + j * dilation + dx, rows[:, None] + i * dilation + dy
            taps.append(sample(part, *at, 'zeros') * mask[:, g, i, j, None])
        output = output + F.conv2d(torch.cat(taps, 1), weight[..., i, j, None, None], groups=groups)
    return output


@oracles
@pytest.mark.parametrize('with_bias', [True, False])
@pytest.mark.parametrize('options', [(1, 1, 1, 1, 1), (2, 2, 2, 2, 2)])
def test_modulated_deform_conv(use_stand_ins, compiled, with_bias, options):
    stride, *_, groups, offset_groups = options
    size = (6 // stride, 8 // stride)
    tensors = [
        torch.randn(2, 4, 6, 8).double(),
        torch.randn(2, 18 * offset_groups, *size).double() * 2,
        torch.rand(2, 9 * offset_groups, *size).double(),
        torch.randn(6, 4 // groups, 3, 3).double(),
        torch.randn(6).double(),
    ][: 4 + with_bias]

    def results(op):
        return with_gradients(lambda *t: op(*(*t, None)[:5], *options), *tensors)

    expected = results(mmcv.ops.modulated_deform_conv2d if compiled else shifted_taps)
    use_stand_ins()
    torch.testing.assert_close(results(mmcv.ops.modulated_deform_conv2d), expected)


@oracles
def test_deform_conv_reads_the_start_of_oversized_offsets_as_glip_needs(use_stand_ins, compiled):
    shapes = (2, 4, 3, 4), (2, 18, 6, 8), (2, 9, 6, 8), (6, 4, 3, 3)
    tensors = [torch.rand(shape).double() for shape in shapes]

    def op(*inputs):
        return mmcv.ops.modulated_deform_conv2d(*inputs, None, 1, 1, 1, 1, 1)

    def definition(x, offset, mask, weight):
        offset, mask = (t.view(2, -1, 3, 4)[:, : t.size(1)] for t in (offset, mask))
        return shifted_taps(x, offset, mask, weight, None, 1, 1, 1, 1, 1)

    expected = with_gradients(op if compiled else definition, *tensors)
    use_stand_ins()
    torch.testing.assert_close(with_gradients(op, *tensors), expected)


@pytest.mark.parametrize('gamma', [0.5, 2.0])
@pytest.mark.parametrize('weighted', [False, True])
def test_sigmoid_focal_loss(use_stand_ins, gamma, weighted):
    use_stand_ins()
    logits = torch.randn(30, 4).double() * 3
    labels = torch.randint(4 if weighted else 5, (30,))  # 4 is the background, which has no weight
    weight = torch.rand(4).double() if weighted else None
    per_row = weight[labels] if weighted else None
    one_hot = F.one_hot(labels, 5)[:, :4]
    torch.testing.assert_close(
        with_gradients(
            lambda x: mmcv.ops.sigmoid_focal_loss(x, labels, gamma, 0.25, weight, 'none'), logits
        ),
        with_gradients(
            lambda x: py_sigmoid_focal_loss(x, one_hot, per_row, gamma, 0.25, 'none'), logits
        ),
    )


def test_deformable_attention(use_stand_ins):
    use_stand_ins()
    shapes, starts = torch.tensor([[3, 4], [2, 2]]), torch.tensor([0, 12])
    tensors = torch.randn(2, 16, 2, 3), torch.randn(2, 5, 2, 2, 3, 2), torch.rand(2, 5, 2, 2, 3)
    op = MultiScaleDeformableAttnFunction.apply
    torch.testing.assert_close(
        with_gradients(lambda v, xy, w: op(v, shapes, starts, xy, w, 64), *tensors),
        with_gradients(lambda v, *t: multi_scale_deformable_attn_pytorch(v, shapes, *t), *tensors),
    )


def test_other_ops_raise_by_name(use_stand_ins):
    use_stand_ins()
    with pytest.raises(NotImplementedError, match="'softnms'"):
        mmcv.ops.soft_nms(torch.ones(1, 4), torch.ones(1))
    with pytest.raises(NotImplementedError, match="pool_mode='max'"):
        mmcv.ops.RoIAlign(1, pool_mode='max')(torch.ones(1, 1, 2, 2), torch.zeros(1, 5))


@NEEDS_COMPILED
def test_compiled_ops_are_left_alone():
    assert importlib.import_module('mmcv.ops.nms').ext_module.__name__ == 'mmcv._ext'
