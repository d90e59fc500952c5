import torch
from mmdet.models.utils.vlfuse_helper import SingleScaleBiAttentionBlock

from mmdet_ovext.models.grounding.fusion import fuse


def test_equals_mmdets_block_on_repeated_tokens_and_padding():
    torch.manual_seed(0)
    block = SingleScaleBiAttentionBlock(v_dim=6, l_dim=10, embed_dim=12, num_heads=3)
    block = block.double().eval()
    for parameter in block.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    vision, text = torch.randn(1, 9, 6).double(), torch.randn(1, 3, 10).double()
    copies = torch.tensor([1, 5, 2])
    padding = torch.arange(9)[None] >= 7

    new_vision, new_text = fuse(block, vision, text, copies.double().log()[None], padding)

    expected = block(vision, text.repeat_interleave(copies, 1), attention_mask_v=padding)
    actual = (new_vision, new_text.repeat_interleave(copies, 1))
    torch.testing.assert_close(actual, expected, atol=1e-12, rtol=0)
