import runpy
from pathlib import Path

import open_clip
import pytest
import timm
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch.testing import assert_close
from torchvision.ops import roi_align

from mmdet_ovext.models.clip import CLIPViT


@pytest.fixture(params=['tiny_vit', 'tiny_eva'])
def name(request):
    return request.getfixturevalue(request.param)


def noise(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0))


def weights(name):
    return load_file(f'{name.removeprefix("local-dir:")}/open_clip_model.safetensors')


def resized(table, side):
    cells = F.interpolate(table[1:].T.reshape(1, -1, 4, 4), side, mode='bicubic')
    return torch.nn.Parameter(torch.cat([table[:1], cells[0].flatten(1).T]))


@torch.no_grad()
def library_tokens(name, images, last_block):
    """Each block's output and the embeddings, by the library's own forward at 48 pixels."""
    visual = open_clip.create_model(name).eval().visual
    if eva := hasattr(visual, 'trunk'):
        sizes = dict(img_size=48, patch_size=8, depth=3, embed_dim=16, num_heads=2, num_classes=24)
        state = visual.trunk.state_dict()
        visual = timm.create_model('eva02_base_patch16_clip_224', **sizes).eval()
        visual.load_state_dict({**state, 'pos_embed': resized(state['pos_embed'][0], 6)[None]})
    else:
        visual.positional_embedding = resized(visual.positional_embedding, 6)
    blocks = visual.blocks if eva else visual.transformer.resblocks
    outputs = []
    for block in blocks:
        block.register_forward_hook(lambda module, args, output: outputs.append(output))
    visual(images)
    outputs = outputs[:2] + [last_block(blocks[2], outputs[1], eva)]
    last = outputs[2]
    dense = visual.head(visual.norm(last)) if eva else visual.ln_post(last) @ visual.proj
    return [x[:, 1:].mT.unflatten(2, (6, 6)) for x in (*outputs, F.normalize(dense, dim=-1))]


def each_token_alone(block, x, eva):
    return block(x.reshape(-1, 1, 16)).view_as(x)


def self_attention(*kinds):
    def last_block(block, x, eva):
        attn = block.attn
        if eva:
            qkv = [layer(block.norm1(x)) for layer in (attn.q_proj, attn.k_proj, attn.v_proj)]
        else:
            qkv = F.linear(block.ln_1(x), attn.in_proj_weight, attn.in_proj_bias).chunk(3, dim=-1)
        heads = [dict(zip('qkv', (p[..., i : i + 8] for p in qkv), strict=True)) for i in (0, 8)]
        mixed = [sum((h[k] @ h[k].mT).softmax(dim=-1) for k in kinds) @ h['v'] for h in heads]
        mixed = torch.cat(mixed, dim=-1)
        return attn.proj(attn.norm(mixed)) if eva else attn.out_proj(mixed)

    return last_block


@pytest.mark.parametrize(
    ('last_block', 'oracle'),
    [('value', each_token_alone), ('qq', self_attention('q')), ('csa', self_attention('q', 'k'))],
)
def test_maps_equal_the_librarys(name, last_block, oracle):
    images = noise(2, 3, 48, 48)
    backbone = CLIPViT(name, image_size=48, out_indices=(0, 1, 2), last_block=last_block)
    maps, regions = backbone(images, [(48, 48)] * 2)
    expected = library_tokens(name, images, oracle)
    assert_close([*maps, regions.dense], expected, atol=1e-4, rtol=1e-4)


def test_regions_are_roi_align_over_the_unpadded_cells(tiny_vit):
    backbone = CLIPViT(tiny_vit, image_size=48, out_indices=(2,))
    _, regions = backbone(noise(2, 3, 48, 48), [(48, 25), (16, 48)])
    boxes = torch.tensor([[0.1, 0.2, 0.9, 0.7], [-0.1, 0.5, 1.2, 1], [0.4, 0.4, 0.45, 0.5]])
    rois = [boxes * torch.tensor([4, 6, 4, 6]), boxes * torch.tensor([6, 2, 6, 2])]
    expected = F.normalize(roi_align(regions.dense, rois, 1, aligned=True).view(2, 3, 24), dim=-1)
    assert_close(regions.coarse(boxes.expand(2, -1, -1)), expected)
    with torch.autocast('cpu', dtype=torch.bfloat16):
        assert_close(regions.fine(boxes.expand(2, -1, -1)), expected)


def test_an_image_gives_the_same_maps_in_any_batch(name):
    backbone = CLIPViT(name, image_size=48, out_indices=(2,))
    batch = noise(2, 3, 64, 64)  # as a size divisor would pad it
    batch[0, :, 20:], batch[0, :, :, 37:] = 0, 0
    [together], _ = backbone(batch, [(20, 37), (48, 48)])
    [alone], _ = backbone(batch[:1, :, :20, :37], [(20, 37)])
    assert_close(alone, together[:1], atol=1e-4, rtol=1e-4)
    with pytest.raises(ValueError, match='side of 49 pixels and backbone.image_size is 48'):
        backbone(batch, [(20, 37), (49, 48)])


def test_text_equals_open_clips(name):
    backbone = CLIPViT(name, image_size=48, out_indices=(2,), templates='a {}')
    tokens = open_clip.tokenize(['a cat', 'a traffic light'], 32)
    expected = open_clip.create_model(name).encode_text(tokens, normalize=True)
    assert_close(backbone.text(['cat', 'traffic_light']), expected)
    assert not list(backbone.parameters()) and list(backbone.state_dict()) == ['frozen_signature']


@pytest.mark.parametrize(
    ('options', 'cause'),
    [
        (dict(image_size=50), 'whole patches of 8'),
        (dict(out_indices=(3,)), 'from 0 to 2'),
        (dict(last_block='vv'), "not 'vv'"),
    ],
)
def test_bad_options_are_named(tiny_vit, options, cause):
    with pytest.raises(ValueError, match=cause):
        CLIPViT(tiny_vit, **{'image_size': 48, 'out_indices': (2,), **options})


def test_a_resnet_is_refused(tiny_clip):
    with pytest.raises(ValueError, match='must be an EVA02-CLIP or a ViT'):
        CLIPViT(tiny_clip, image_size=48, out_indices=(2,))


def test_a_table_comes_before_the_tower_and_can_stand_in_for_it(tiny_eva, tmp_path, cache_folder):
    save_file({'Traffic_Light': 3 * torch.eye(24)[0]}, tmp_path / 'text.safetensors')
    image_tower = {key: x for key, x in weights(tiny_eva).items() if key.startswith('visual.')}
    save_file(image_tower, tmp_path / 'visual.safetensors')

    def text(**files):
        paths = {key: str(tmp_path / f'{stem}.safetensors') for key, stem in files.items()}
        return CLIPViT(tiny_eva, image_size=48, out_indices=(2,), templates='a {}', **paths).text

    expected = torch.cat([text()(['cat']), torch.eye(24)[:1]])
    both = text(text_table='text')
    assert_close(both(['cat', 'traffic light']), expected)
    assert_close(both.vocabulary(('cat',), 'a {}'), expected[:1])

    table = text(text_table='text', pretrained='visual')
    assert_close(table(['traffic light']), expected[1:])
    assert_close(table.vocabulary(('traffic_light',) * 9 + ('cat',), ''), expected[[1] * 9])
    with pytest.raises(ValueError, match="lacks 'cat', and this CLIP has no text tower"):
        table(['traffic light', 'cat'])
    with pytest.raises(ValueError, match='lacks the general vocabulary'):
        table.vocabulary(('traffic light', 'cat'), '')
    with pytest.raises(ValueError, match='backbone.text_table is needed'):
        text(pretrained='visual')


def test_openais_vit_names_true_voc_boxes(shared):
    script = runpy.run_path(str(Path(__file__).parents[3] / 'benchmarks/vit_regions.py'))
    right = script['named_correctly'](shared / 'voc07', photos=10, side=320, last_block='qq')
    assert sum(right) / len(right) > 0.6  # chance is 0.05
