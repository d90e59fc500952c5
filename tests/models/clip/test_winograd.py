import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from mmdet_ovext.models.clip.winograd import convolve, transform_kernel


@pytest.mark.parametrize('side', [1, 4, 7, 9, 14, 18])
def test_it_equals_a_padded_convolution(side):
    torch.manual_seed(0)
    maps, weight = torch.randn(3, 5, side, side).double(), torch.randn(2, 5, 3, 3).double()
    actual = convolve(maps.permute(2, 3, 0, 1).contiguous(), transform_kernel(weight))
    assert_close(actual.permute(2, 3, 0, 1), F.conv2d(maps, weight, padding=1), atol=1e-11, rtol=0)
