"""A trace of each fast layer holds only torch's own operators, and replays on other inputs."""

import pytest
import torch
from mmcv.cnn.bricks.transformer import MultiheadAttention
from mmdet.models.backbones import SwinTransformer
from mmdet.models.layers import DeformableDetrTransformerEncoder

from mmdet_ovext.ops import blocks, use_fast_layers
from mmdet_ovext.ops.deform_conv import deform_conv

pytestmark = pytest.mark.filterwarnings(
    'ignore::torch.jit.TracerWarning', 'ignore:`torch.jit.trace.*` is deprecated'
)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, 'CPU_BLOCK', 3000)
    torch.manual_seed(0)


def fast(layer):
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    use_fast_layers(layer)
    layer.eval()
    return layer.requires_grad_(False)


@torch.no_grad()
def assert_traces(function, *shapes):
    example, other = ([torch.randn(shape) for shape in shapes] for _ in range(2))
    traced = torch.jit.trace(function, example, check_trace=False)
    kinds = {node.kind() for node in traced.inlined_graph.nodes()}
    assert 'prim::PythonOp' not in kinds
    assert {kind.partition('::')[0] for kind in kinds} == {'aten', 'prim'}
    torch.testing.assert_close(traced(*other), function(*other), atol=1e-4, rtol=1e-4)


def test_deformable_encoder():
    layer_cfg = dict(
        self_attn_cfg=dict(embed_dims=16, num_heads=2, num_levels=2, num_points=3),
        ffn_cfg=dict(embed_dims=16, feedforward_channels=24),
    )
    encoder = fast(DeformableDetrTransformerEncoder(num_layers=1, layer_cfg=layer_cfg))
    levels = torch.tensor([[8, 9], [4, 5]]), torch.tensor([0, 72]), torch.ones(2, 2, 2)
    assert_traces(lambda x, pos: encoder(x, pos, None, *levels), (2, 92, 16), (2, 92, 16))


def test_swin():
    swin = SwinTransformer(
        embed_dims=8, window_size=4, depths=(2,), num_heads=(2,), strides=(4,), out_indices=(0,)
    )
    assert_traces(fast(swin), (2, 3, 45, 70))


def test_attention():
    assert_traces(fast(MultiheadAttention(16, 2, batch_first=True)), (2, 5, 16), (2, 7, 16))


def test_deformable_convolution():
    def convolve(image, offset, mask, weight):
        return deform_conv([image], [offset], [mask], weight, None, stride=1, padding=1)[0]

    assert_traces(convolve, (2, 8, 7, 9), (2, 18, 7, 9), (2, 9, 7, 9), (5, 8, 3, 3))
