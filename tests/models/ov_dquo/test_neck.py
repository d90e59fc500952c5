import pytest
import torch

from mmdet_ovext.models.ov_dquo import ViTNeck


def test_three_scales_by_hand():
    neck = ViTNeck([1, 1, 1], out_channels=1, kernel_size=1, act_cfg=None, bias=False)
    for level in neck.convs:
        level.conv.weight.data.fill_(1)
    neck.upsample.weight.data = torch.tensor([[[[1.0, 0], [0, 10]]]])
    neck.upsample.bias.data.zero_()
    x = torch.tensor([[[[1.0, 2], [3, 4]]]])

    large, middle, small = (level[0, 0].tolist() for level in neck([x, -x, 2 * x]))
    assert large == [[1, 0, 2, 0], [0, 10, 0, 20], [3, 0, 4, 0], [0, 30, 0, 40]]
    assert (middle, small) == ([[-1, -2], [-3, -4]], [[8]])
    with pytest.raises(ValueError, match='three backbone.out_indices, not 2'):
        neck([x, x])
