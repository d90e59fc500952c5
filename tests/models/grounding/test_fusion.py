import pytest
import torch
from mmdet.models.utils.vlfuse_helper import SingleScaleBiAttentionBlock

from mmdet_ovext.models.grounding.fusion import fuse
from mmdet_ovext.ops import blocks


def make_block(**options):
    torch.manual_seed(0)
    block = SingleScaleBiAttentionBlock(v_dim=6, l_dim=10, embed_dim=12, num_heads=3, **options)
    for parameter in block.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    return block.double().eval()


@pytest.mark.parametrize('numbers', [2**21, 60])  # 60: two tokens a block, the last all padding
@torch.no_grad()
def test_equals_mmdets_block_on_repeated_tokens_and_padding(monkeypatch, numbers):
    monkeypatch.setattr(blocks, 'CPU_BLOCK', numbers)
    block = make_block()
    vision, text = torch.randn(1, 9, 6).double(), torch.randn(1, 3, 10).double()
    copies = torch.tensor([1, 5, 2])
    padding = torch.arange(9)[None] >= 7

    new_vision, new_text = fuse(block, vision, text, copies.double().log()[None], padding)

    expected = block(vision, text.repeat_interleave(copies, 1), attention_mask_v=padding)
    actual = (new_vision, new_text.repeat_interleave(copies, 1))
    torch.testing.assert_close(actual, expected, atol=1e-12, rtol=0)


def test_training_equals_mmdets_when_the_same_weights_and_samples_are_dropped(monkeypatch):
    block = make_block(dropout=0.25, drop_path=0.5).train()
    vision, text = torch.randn(8, 9, 6).double(), torch.randn(8, 4, 10).double()
    kept = torch.rand(8, 3, 4, 9) > 0.25  # (P, H, T, N)
    rates = []

    def dropout(weights, p, training):
        rates.append(p * training)
        return weights * (kept if weights.size(-1) == 9 else kept.mT).reshape_as(weights) / (1 - p)

    monkeypatch.setattr(torch.nn.functional, 'dropout', dropout)
    results = []
    for run in (lambda *inputs: fuse(block, *inputs, torch.zeros(8, 4).double()), block):
        torch.manual_seed(1)
        outputs = run(vision.requires_grad_(), text.requires_grad_())
        loss = sum(output.sin().sum() for output in outputs)
        results.append([outputs, torch.autograd.grad(loss, [vision, text, *block.parameters()])])
    torch.testing.assert_close(*results, atol=1e-10, rtol=0)
    assert rates == [0.25] * 4


@torch.no_grad()
def test_autocast_leaves_the_residual_in_fp32(monkeypatch):
    monkeypatch.setattr(blocks, 'CPU_BLOCK', 600)
    block = make_block().float()
    inputs = torch.randn(1, 50, 6), torch.randn(2, 3, 10), torch.zeros(2, 3)
    exact = fuse(block, *inputs)
    with torch.autocast('cpu', torch.bfloat16):
        torch.testing.assert_close(fuse(block, *inputs), exact, atol=0.1, rtol=0)
        block.gamma_v.zero_()
        assert torch.equal(fuse(block, *inputs)[0][1], block.layer_norm_v(inputs[0])[0])


@pytest.mark.skipif(torch.__version__ < '2.2', reason='no fp16 autocast on the CPU')
@torch.no_grad()
def test_fp16_autocast_survives_a_sum_over_many_tokens():
    block = make_block().float()
    block.layer_norm_v.bias.fill_(4)  # 30,000 equal tokens then sum to more than fp16's 65,504
    inputs = torch.ones(1, 30_000, 6), torch.randn(1, 3, 10), torch.zeros(1, 3)
    exact = fuse(block, *inputs)
    with torch.autocast('cpu', torch.float16):
        torch.testing.assert_close(fuse(block, *inputs), exact, atol=0.05, rtol=0)
