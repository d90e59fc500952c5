import copy

import pytest
import torch
from mmcv.ops import MultiScaleDeformableAttention

from mmdet_ovext.ops import FastDeformableAttention, use_fast_deformable_attention


@pytest.mark.parametrize('batch_first', [True, False])
@pytest.mark.parametrize('reference_width', [2, 4])
def test_swapped_layer_equals_mmcvs(batch_first, reference_width):
    torch.manual_seed(0)
    stock = MultiScaleDeformableAttention(16, 2, 2, 3, batch_first=batch_first).double().eval()
    for parameter in stock.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    model = torch.nn.Sequential(torch.nn.ModuleList([copy.deepcopy(stock)]))
    use_fast_deformable_attention(model)
    fast = model[0][0]
    assert type(fast) is FastDeformableAttention
    assert list(fast.state_dict()) == list(stock.state_dict())

    query, position, value = (
        torch.randn(2, n, 16).double().transpose(0, 0 if batch_first else 1) for n in (5, 5, 30)
    )
    arguments = dict(
        value=value,
        query_pos=position,
        key_padding_mask=torch.rand(2, 30) < 0.2,
        reference_points=torch.rand(2, 5, 2, reference_width).double(),
        spatial_shapes=torch.tensor([[4, 6], [2, 3]]),
    )
    results = []
    for layer in (fast, stock):
        output = layer(query, **arguments)
        results.append([output, *torch.autograd.grad(output.norm(), [*layer.parameters()])])
    torch.testing.assert_close(*results)
