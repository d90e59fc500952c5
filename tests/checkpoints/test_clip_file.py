import pytest
import timm
import torch
from timm.models.eva import checkpoint_filter_fn
from torch.testing import assert_close

from mmdet_ovext.checkpoints.clip_file import read_clip

BLOCK = """norm1.weight norm2.bias attn.q_bias attn.v_bias attn.q_proj.weight attn.k_proj.weight
    attn.v_proj.weight attn.inner_attn_ln.weight attn.proj.bias attn.rope.freqs_cos mlp.w1.weight
    mlp.w2.weight mlp.w2.bias mlp.ffn_ln.bias mlp.w3.weight"""


@pytest.mark.parametrize('wrapper', [None, 'state_dict', 'model', 'module'])
@pytest.mark.parametrize('prefix', ['', 'module.'])
def test_eva_clips_layout_is_renamed_as_timm_renames_it(tmp_path, wrapper, prefix):
    keys = ['cls_token', 'norm.bias', 'head.weight', 'rope.freqs_sin']
    keys += [f'blocks.0.{key}' for key in BLOCK.split()]
    visual = {f'visual.{key}': torch.tensor([index]) for index, key in enumerate(keys)}
    visual['visual.pos_embed'] = torch.ones(1, 5, 8)
    text = {'text.ln_final.bias': torch.zeros(3)}
    state = {**visual, **text, 'logit_scale': torch.ones(())}
    state = {prefix + key: value for key, value in state.items()}
    torch.save({wrapper: state, 'epoch': 6} if wrapper else state, tmp_path / 'clipself.pt')

    sizes = dict(img_size=32, depth=1, embed_dim=8, num_heads=1)
    trunk = checkpoint_filter_fn(visual, timm.create_model('eva02_base_patch16_clip_224', **sizes))
    expected = {f'visual.trunk.{key}': value for key, value in trunk.items()}
    assert_close(read_clip(tmp_path / 'clipself.pt'), {**expected, **text})
