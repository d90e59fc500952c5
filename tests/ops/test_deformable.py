import pytest
import torch
from mmcv.ops.multi_scale_deform_attn import multi_scale_deformable_attn_pytorch as reference

from mmdet_ovext.ops import deformable_attention

DEVICES = ['cpu', *(['cuda'] if torch.cuda.is_available() else [])]


def inputs(batch=2, queries=7, heads=3, width=5, sizes=((6, 9), (3, 4)), points=4):
    """Value, shapes, locations and weights in fp64; half of the points lie off the maps."""
    torch.manual_seed(0)
    shapes = torch.tensor(sizes)
    samples = (batch, queries, heads, len(sizes), points)
    value = torch.randn(batch, int(shapes.prod(1).sum()), heads, width).double()
    return value, shapes, torch.rand(*samples, 2).double() * 1.4 - 0.2, torch.rand(samples).double()


def with_gradients(function, value, shapes, locations, weights):
    leaves = [tensor.clone().requires_grad_() for tensor in (value, locations, weights)]
    output = function(leaves[0], shapes, *leaves[1:])
    direction = torch.arange(output.numel()).sin().view_as(output).to(output)
    return output, *torch.autograd.grad(output, leaves, direction)


def assert_equals_mmcv(*arguments):
    torch.testing.assert_close(
        with_gradients(deformable_attention, *arguments), with_gradients(reference, *arguments)
    )


@pytest.mark.parametrize(
    ('x', 'y', 'expected'),
    [(0.25, 0.25, 1), (0.75, 0.25, 2), (0.5, 0.5, 3.75), (0, 0.75, 2), (1, 1, 2), (1.25, 0.5, 0)],
)
def test_samples_by_hand(x, y, expected):
    value = torch.tensor([1.0, 2, 4, 8]).view(1, 4, 1, 1)
    location, weight = torch.tensor([x, y]).view(1, 1, 1, 1, 1, 2), torch.full((1,) * 5, 0.5)
    output = deformable_attention(value, torch.tensor([[2, 2]]), location, weight)
    assert output.item() == expected / 2


@pytest.mark.parametrize('device', DEVICES)
@pytest.mark.parametrize(
    'options',
    [
        {},
        dict(sizes=((1, 1),), points=1, heads=1, width=1),
        dict(sizes=((2, 3), (5, 11), (7, 1))),  # the widest level is not the first
        dict(batch=3, queries=700, width=16),  # several blocks, the last one short
    ],
)
def test_output_and_gradients_equal_mmcvs(options, device):
    assert_equals_mmcv(*(tensor.to(device) for tensor in inputs(**options)))


def test_far_away_points():
    value, shapes, locations, weights = inputs()
    locations[:, ::2] = locations[:, ::2] * 1e6 - 5e5
    assert_equals_mmcv(value, shapes, locations, weights)


def test_points_exactly_on_pixel_centres_and_edges():
    """A freshly initialised layer samples exactly there, and must still get a slope."""
    value, shapes, locations, weights = inputs(queries=60, sizes=((4, 8), (2, 4)))
    assert_equals_mmcv(value, shapes, torch.randint_like(locations, -8, 25) / 16, weights)


def test_strided_inputs():
    value, shapes, locations, weights = inputs()
    strided = [t.transpose(0, 2).contiguous().transpose(0, 2) for t in (value, locations, weights)]
    assert_equals_mmcv(strided[0], shapes, *strided[1:])


def test_fp32_is_close_to_fp64():
    value, shapes, locations, weights = inputs()
    ours = with_gradients(
        deformable_attention, value.float(), shapes, locations.float(), weights.float()
    )
    exact = with_gradients(reference, value, shapes, locations, weights)
    torch.testing.assert_close(ours, exact, check_dtype=False, atol=1e-4, rtol=1e-4)


def test_autocast_rounds_only_the_result():
    value, shapes, locations, weights = inputs()
    value, locations, weights = value.bfloat16(), locations.float(), weights.float()
    output, *grads = with_gradients(deformable_attention, value, shapes, locations, weights)
    with torch.autocast('cpu', torch.bfloat16):
        cast = with_gradients(deformable_attention, value, shapes, locations, weights)
    full = deformable_attention(value.float(), shapes, locations, weights)
    torch.testing.assert_close(cast, (full.bfloat16(), *grads), atol=0, rtol=0)
    assert output.dtype == torch.bfloat16


def test_a_nan_location_spoils_only_its_own_query():
    value, shapes, locations, weights = inputs()
    locations[0, 2, :, 0, 0, 1] = torch.nan
    locations[1, 3] = torch.inf
    output = deformable_attention(value, shapes, locations, weights)
    assert output.isnan().any(-1).nonzero().tolist() == [[0, 2]]
    assert not output[1, 3].any()


def test_no_queries():
    output, grad_value, *_ = with_gradients(deformable_attention, *inputs(queries=0))
    assert output.shape == (2, 0, 15)
    assert not grad_value.any()


def test_shapes_must_cover_the_tokens():
    value, shapes, locations, weights = inputs()
    with pytest.raises(ValueError, match='do not make 65 tokens'):
        deformable_attention(value[:, 1:], shapes, locations, weights)
