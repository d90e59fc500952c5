import pytest
import torch
import torch.nn.functional as F
import torchvision

from mmdet_ovext.ops import blocks
from mmdet_ovext.ops.deform_conv import deform_conv, leading_values


def inputs(size, field, side=3):
    torch.manual_seed(0)
    offset = 3 * torch.randn(2, 2 * side**2, *field)  # many samples fall outside
    offset[0, :, 0] = offset[0, :, 0].round()
    mask = torch.rand(2, side**2, *field)
    return torch.randn(2, 8, *size), offset, mask, torch.randn(5, 8, side, side), torch.randn(5)


def run(image, offset, mask, weight, bias, stride=1, padding=1):
    [output] = deform_conv([image], [offset], [mask], weight, bias, stride=stride, padding=padding)
    return output


@pytest.mark.parametrize(
    ('size', 'field', 'side', 'stride', 'padding'),
    [
        ((7, 9), (7, 9), 3, 1, 1),
        ((7, 10), (4, 5), 3, 2, 1),
        ((1, 1), (1, 1), 3, 1, 1),
        ((6, 7), (5, 6), 2, 1, 0),
    ],
)
def test_equals_torchvision_across_blocks(monkeypatch, size, field, side, stride, padding):
    monkeypatch.setattr(blocks, 'CPU_BLOCK', 1500)
    image, offset, mask, weight, bias = inputs(size, field, side)
    expected = torchvision.ops.deform_conv2d(
        image, offset, weight, bias, stride, padding, mask=mask
    )
    found = run(image, offset, mask, weight, bias, stride, padding)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


def test_no_shift_is_a_plain_convolution():
    image, offset, mask, weight, _ = inputs((5, 6), (5, 6))
    found = run(image, 0 * offset, torch.ones_like(mask), weight, None)
    torch.testing.assert_close(found, F.conv2d(image, weight, padding=1), atol=1e-4, rtol=0)


def test_larger_offsets_are_read_from_their_start_in_any_memory_layout():
    maps = torch.arange(16.0).view(2, 2, 2, 2).contiguous(memory_format=torch.channels_last)
    assert leading_values(maps, 1, 2).tolist() == [[[[0, 1]], [[2, 3]]], [[[8, 9]], [[10, 11]]]]


def test_far_and_nan_offsets_spoil_nothing_else():
    image, offset, mask, weight, bias = inputs((4, 4), (4, 4))
    expected = run(image, offset, mask, weight, bias)
    offset[0, :, 0, 0], offset[0, 0, 0, 1] = 1e30, torch.nan
    expected[0, :, 0, 0], expected[0, :, 0, 1] = bias, torch.nan
    torch.testing.assert_close(run(image, offset, mask, weight, bias), expected, equal_nan=True)
