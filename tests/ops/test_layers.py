"""Each swapped layer against the stock one, in blocks of a few rows and under autograd."""

import copy

import pytest
import torch
from mmcv.cnn.bricks.transformer import FFN, MultiheadAttention
from mmdet.models.backbones import SwinTransformer
from mmdet.models.layers import DeformableDetrTransformerEncoder
from mmengine.model.efficient_conv_bn_eval import turn_on_efficient_conv_bn_eval_for_single_model

from mmdet_ovext.ops import blocks, use_fast_layers


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, 'CPU_BLOCK', 3000)
    torch.manual_seed(0)


def assert_swap_changes_nothing(stock, *args, **kwargs):
    stock.double()
    for parameter in stock.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    fast = copy.deepcopy(stock)
    use_fast_layers(fast)
    assert [*map(type, fast.modules())] != [*map(type, stock.modules())]
    assert list(fast.state_dict()) == list(stock.state_dict())

    def results(layer):
        def run():
            torch.manual_seed(1)
            return torch.cat([part.flatten() for part in layer(*args, **kwargs)])

        with torch.no_grad():
            in_blocks = run()
        output = run()
        return in_blocks, output, torch.autograd.grad(output.sin().sum(), [*layer.parameters()])

    torch.testing.assert_close(results(fast), results(stock))


@pytest.mark.parametrize('training', [False, True])  # in which it drops whole samples
@pytest.mark.parametrize('size', [(24, 48), (45, 70), (7, 9)])  # whole windows; not; under one
def test_swin(size, training):
    swin = SwinTransformer(
        embed_dims=8,
        window_size=3 if size == (24, 48) else 4,
        depths=(2, 2),
        num_heads=(2, 4),
        strides=(4, 2),
        out_indices=(0, 1),
        drop_path_rate=0.5,
        qk_scale=0.7,
    )
    swin.train(training)
    assert_swap_changes_nothing(swin, torch.randn(3, 3, *size).double())


@pytest.mark.parametrize('padded', [False, True])
def test_deformable_encoder(padded):
    encoder = DeformableDetrTransformerEncoder(
        num_layers=2,
        layer_cfg=dict(
            self_attn_cfg=dict(embed_dims=16, num_heads=2, num_levels=2, num_points=3),
            ffn_cfg=dict(embed_dims=16, feedforward_channels=24),
        ),
    )
    assert_swap_changes_nothing(
        encoder.eval(),
        *torch.randn(2, 2, 41, 16).double(),
        key_padding_mask=torch.rand(2, 41) < 0.2 if padded else None,
        spatial_shapes=torch.tensor([[5, 7], [2, 3]]),
        level_start_index=torch.tensor([0, 35]),
        valid_ratios=1 - 0.3 * torch.rand(2, 2, 2).double(),
    )


@pytest.mark.parametrize('shape', [(2, 101, 6), (101, 6)])
@pytest.mark.parametrize('add_identity', [False, True])
def test_feed_forward(shape, add_identity):
    layer = FFN(6, 64, add_identity=add_identity, layer_scale_init_value=0.5)
    x, identity = torch.randn(2, *shape).double()
    assert_swap_changes_nothing(layer, x)
    assert_swap_changes_nothing(layer, x, identity=identity)


def test_attention_with_both_masks():
    query, key = torch.randn(2, 5, 8).double(), torch.randn(2, 3, 8).double()
    assert_swap_changes_nothing(
        MultiheadAttention(8, 2, batch_first=True),
        query,
        key,
        attn_mask=torch.randn(4, 5, 3).double(),
        key_padding_mask=torch.tensor([[1, 24, 0], [1, 1, 1]]).double().log(),
    )


@pytest.mark.parametrize('batch_first', [False, True])
def test_attention_with_barred_keys(batch_first):
    query, key = torch.randn(2, 3, 3, 8).double()
    assert_swap_changes_nothing(
        MultiheadAttention(8, 2, batch_first=batch_first),
        query,
        key,
        attn_mask=torch.eye(3, dtype=torch.bool),
        key_padding_mask=torch.tensor([[0, 0, 1], [0, 0, 0], [1, 0, 0]]).bool(),
    )


@pytest.mark.parametrize(
    'option', [dict(bias=False), dict(kdim=4), dict(add_bias_kv=True), dict(add_zero_attn=True)]
)
def test_attention_with_other_options_is_left_alone(option):
    layer = MultiheadAttention(8, 2, **option)
    use_fast_layers(layer)
    assert type(layer.attn) is torch.nn.MultiheadAttention


@pytest.mark.parametrize('layout', [torch.channels_last, torch.contiguous_format])
def test_pointwise_convolutions(layout):
    options = [dict(), dict(bias=False), dict(stride=2), dict(padding=1), dict(groups=2)]
    convs = torch.nn.Sequential(*(torch.nn.Conv2d(4, 4, 1, **option) for option in options))
    maps = torch.randn(2, 4, 5, 7).double().contiguous(memory_format=layout)
    assert_swap_changes_nothing(convs, maps)
    use_fast_layers(convs)
    assert convs[0](maps).is_contiguous(memory_format=layout)


def test_a_map_of_one_channel_keeps_the_usual_layout():
    use_fast_layers(conv := torch.nn.Conv2d(1, 4, 1))
    assert conv(torch.randn(2, 1, 5, 7)).is_contiguous()


@pytest.mark.usefixtures('all_products_in_onednn')
def test_mmengine_can_trace_the_layers_to_fuse_their_norms():
    nn = torch.nn
    layers = nn.Sequential(nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4), nn.Linear(7, 3)).eval()
    layers[1].running_mean.normal_()
    expected = layers(maps := torch.randn(2, 4, 5, 7))
    use_fast_layers(layers)
    turn_on_efficient_conv_bn_eval_for_single_model(layers)
    layers[1].register_forward_hook(lambda *_: pytest.fail('the norm still runs'))
    torch.testing.assert_close(layers(maps), expected)


def test_attention_without_a_batch():
    assert_swap_changes_nothing(MultiheadAttention(8, 2), torch.randn(5, 8).double())


@pytest.mark.parametrize(
    ('args', 'kwargs'), [([torch.eye(3).bool().roll(1, 0)], {}), ([], dict(need_weights=True))]
)
def test_the_inner_attention_keeps_the_arguments_of_torch(args, kwargs):
    layer, terms = MultiheadAttention(8, 2), torch.randn(3, 3, 3, 8)
    expected = layer.attn(*terms, *args, **kwargs)
    use_fast_layers(layer)
    torch.testing.assert_close(layer.attn(*terms, *args, **kwargs), expected)


def test_blocks_are_even_and_broadcast():
    lengths = []

    def add(a, b):
        lengths.append(a.size(1))
        return a + b

    a, b = torch.rand(1, 21), torch.rand(3, 21)
    with torch.no_grad():
        assert torch.equal(blocks.by_rows(add, a, b, width=300), a + b)
    assert lengths == [7, 7, 7]


@pytest.mark.parametrize('mask', [torch.eye(5, dtype=torch.bool), torch.eye(5)])
def test_masked_attention_under_autocast(mask):
    layer, query = MultiheadAttention(8, 2, batch_first=True), torch.randn(2, 5, 8)
    exact = layer(query, attn_mask=mask)
    use_fast_layers(layer)
    with torch.autocast('cpu', torch.bfloat16):
        torch.testing.assert_close(layer(query, attn_mask=mask), exact, atol=0.03, rtol=0)
