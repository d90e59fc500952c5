"""``ovext convert`` on tiny checkpoints that are written out by hand in the release's layout."""

from argparse import Namespace

import numpy as np
import open_clip
import pytest
import torch
import torch.nn.functional as F
from mmengine import Config
from safetensors import safe_open
from torch.testing import assert_close

from mmdet_ovext import OVInferencer, config_path
from mmdet_ovext.apis.convert import RELEASES, Release, convert_release
from ovext.cli import main

PHOTO = np.random.default_rng(0).integers(256, size=(48, 64, 3), dtype=np.uint8)
CONFIG = """
_base_ = {base!r}
model = dict(
    num_queries=10, backbone={backbone}, neck=dict(in_channels={channels}),
    encoder=dict(num_layers=1, layer_cfg=dict(ffn_cfg=dict(feedforward_channels=8))),
    decoder=dict(num_layers=2, layer_cfg=dict(ffn_cfg=dict(feedforward_channels=8))),
    denoising=dict(num_classes=3), test_cfg=dict(score_thr=0))
test_dataloader = dict(dataset=dict(pipeline=[
    dict(type='LoadImageFromFile'), dict(type='Resize', scale=(64, 64), keep_ratio=True),
    dict(type='PackOVInputs')]))
"""


def layers(shapes):
    """Give each layer a random weight of its shape, and a bias."""
    state = {}
    for name, shape in shapes.items():
        state[f'{name}.weight'] = 0.1 * torch.randn(shape) + (len(shape) == 1)
        state[f'{name}.bias'] = 0.1 * torch.randn(shape[0])
    return state


def under(prefix, entries):
    return {prefix + key: value for key, value in entries.items()}


def release_detector(*projections):
    torch.manual_seed(0)
    norm, square = (256,), (256, 256)
    deformable = dict(
        sampling_offsets=(192, 256),
        attention_weights=(96, 256),
        value_proj=square,
        output_proj=square,
    )
    layer = dict(norm1=norm, norm2=norm, linear1=(8, 256), linear2=(256, 8))
    decoder = {**layer, 'norm3': norm, 'self_attn.out_proj': square}
    decoder.update(under('cross_attn.', deformable))
    box = {'layers.0': square, 'layers.1': square, 'layers.2': (4, 256)}
    transformer = {
        **under('encoder.layers.0.', {**layer, **under('self_attn.', deformable)}),
        **under('decoder.layers.0.', decoder),
        **under('decoder.layers.1.', decoder),
        **under('enc_out_bbox_embed.', box),
        'enc_out_class_embed': (1, 256),
        'enc_output': square,
        'enc_output_norm': norm,
        'decoder.norm': norm,
        'decoder.ref_point_head.layers.0': (256, 512),
        'decoder.ref_point_head.layers.1': square,
        'text_proj.layers.0': (128, 24),
        'text_proj.layers.1': (256, 128),
    }
    state = layers(under('transformer.', transformer))
    match = layers({'': (1, 256)})
    for i in range(2):
        heads = {**under(f'class_embed.{i}', match), **layers(under(f'bbox_embed.{i}.', box))}
        state.update({**heads, **under('transformer.decoder.', heads)})
        attention = dict(in_proj_weight=0.1 * torch.randn(768, 256), in_proj_bias=torch.randn(768))
        state.update(under(f'transformer.decoder.layers.{i}.self_attn.', attention))
    for i, shape in enumerate(projections):
        state.update(layers({f'input_proj.{i}.0': (256, *shape), f'input_proj.{i}.1': norm}))
    rows = {'transformer.level_embed': 3, 'transformer.tgt_embed.weight': 10, 'label_enc.weight': 4}
    return {**state, **{key: torch.randn(count, 256) for key, count in rows.items()}}


def write_config(path, width, backbone, channels):
    base = config_path(f'ov_dquo/{RELEASES[width].config}')
    path.write_text(CONFIG.format(base=base, backbone=backbone, channels=channels))
    return path


@pytest.fixture
def resnet(tiny_clip, tmp_path):
    """A release state dict whose CLIP is not the one that its config names, and that config."""
    state = release_detector((64, 1, 1), (128, 1, 1), (128, 3, 3))
    for key, value in open_clip.create_model(tiny_clip).state_dict().items():
        if key == 'logit_scale' or key.endswith('num_batches_tracked'):
            continue
        key = key.replace('visual.attnpool', 'backbone.0.attn_pool')
        key = key.replace('visual', 'backbone.0.body')
        key = key if key.startswith('backbone') else f'classifier.{key}'
        state[key] = state[key.replace('body.layer4', 'layer4')] = 1.1 * value
    state['classifier.text_projection'] = state['classifier.text_projection'].half()
    backbone = dict(model_name=tiny_clip, region_prompt='some other prompt.pth')
    return state, write_config(tmp_path / 'resnet.py', 1024, backbone, [64, 128])


@pytest.fixture
def vit(tiny_eva, tmp_path):
    """The same for a ViT. Its table and wildcard are in the same folder."""
    state = release_detector(*[(16, 1, 1)] * 3)
    block = dict.fromkeys(['norm1', 'norm2', 'attn.inner_attn_ln'], (16,))
    block.update({'attn.proj': (16, 16), 'mlp.w1': (42, 16), 'mlp.w2': (42, 16)})
    block.update({'mlp.ffn_ln': (42,), 'mlp.w3': (16, 42)})
    visual = layers({'patch_embed.proj': (16, 3, 8, 8), 'norm': (16,), 'head': (24, 16)})
    visual.update(cls_token=torch.randn(1, 1, 16), pos_embed=torch.randn(1, 17, 16))
    for i in range(3):
        attention = {f'{kind}_proj.weight': torch.randn(16, 16) for kind in 'qkv'}
        attention.update({f'{kind}_bias': torch.randn(16) for kind in 'qv'})
        attention['rope.freqs_cos'] = torch.ones(16, 8)
        visual.update(under(f'blocks.{i}.', {**layers(block), **under('attn.', attention)}))
    state.update(under('backbone.0.visual.', visual))
    state.update(layers({'backbone.0.interpolate1.0': (16, 16, 2, 2)}))

    torch.save({'cat': torch.randn(24), 'traffic_light': torch.randn(24)}, tmp_path / 'table.pt')
    torch.save({'any key': torch.randn(24)}, tmp_path / 'wildcard.pt')
    backbone = dict(model_name=tiny_eva, image_size=64, out_indices=(0, 1, 2), last_block='csa')
    return state, write_config(tmp_path / 'vit.py', 512, backbone, [16] * 3)


def convert(state, config, out='out', **files):
    folder = config.parent
    torch.save({'model': state}, folder / 'release.pth')
    files = {key: folder / name for key, name in files.items()}
    convert_release(folder / 'release.pth', folder / out, config=config, **files)
    return folder / out


def test_a_resnet_runs_from_its_folder_on_the_checkpoints_own_averaged_weights(
    resnet, tmp_path, capsys
):
    state, config = resnet
    unaveraged = {key: torch.zeros_like(value) for key, value in state.items()}
    stored = dict(model=unaveraged, ema_model=under('module.', state), args=Namespace(text_len=15))
    torch.save(stored, tmp_path / 'release.pth')
    arguments = [tmp_path / 'release.pth', '--out', tmp_path / 'out', '--config', config]
    assert main(['convert', *map(str, arguments)]) == 0
    assert 'benchmark.py' in capsys.readouterr().out
    folder = (tmp_path / 'out').rename(tmp_path / "Ann's model")

    inferencer = OVInferencer(folder / 'benchmark.py', device='cpu')
    model, backbone = inferencer.model, inferencer.model.backbone
    decoder, head = model.decoder.layers[1], model.bbox_head
    places = {
        'backbone.0.attn_pool.positional_embedding': backbone.region_prompt,
        'backbone.0.attn_pool.c_proj.weight': backbone.net.attnpool.c_proj.weight,
        'classifier.text_projection': backbone.text.net.text_projection,
        'input_proj.2.0.weight': model.neck.extra_convs[0].conv.weight,
        'input_proj.1.1.bias': model.neck.convs[1].gn.bias,
        'transformer.encoder.layers.0.norm1.bias': model.encoder.layers[0].norms[0].bias,
        'transformer.decoder.layers.1.norm2.bias': decoder.norms[0].bias,
        'transformer.decoder.layers.1.norm1.bias': decoder.norms[1].bias,
        'transformer.decoder.layers.1.norm3.bias': decoder.norms[2].bias,
        'transformer.enc_output_norm.bias': model.memory_trans_norm.bias,
        'bbox_embed.1.layers.1.weight': head.reg_branches[1][2].weight,
        'transformer.enc_out_bbox_embed.layers.0.weight': head.reg_branches[-1][0].weight,
        'class_embed.1.weight': head.cls_branches[0].weight,
        'transformer.enc_out_class_embed.weight': head.cls_branches[1].weight,
    }
    assert_close(places, {key: state[key].float() for key in places}, atol=0, rtol=0)
    assert (model.roqis, model.sort_queries, head.none_rank) == (None, True, None)
    assert backbone.text.max_tokens == 15
    [result] = inferencer(PHOTO, ['cat', 'bus'], score_thr=0)
    assert len(result.pred_instances) > 0

    for name in ('detector', 'clip'):
        with safe_open(folder / f'{name}.safetensors', 'pt') as file:
            assert file.metadata() == {'mmdet_ovext_format_version': '1'}
    detect = Config.fromfile(folder / 'detect.py').model
    assert (detect.bbox_head.none_rank, detect.backbone.max_tokens) == (5, None)


def test_converted_weights_refuse_any_other_clip(resnet):
    state, config = resnet
    first = convert(state, config)
    state['classifier.ln_final.bias'] += 1
    second = convert(state, config, 'second')
    with pytest.raises(ValueError, match='belong to another CLIP'):
        OVInferencer(second / 'benchmark.py', first / 'detector.safetensors')


def test_a_vit_takes_names_from_its_table_and_then_from_the_tower(vit, tiny_eva, tmp_path):
    state, config = vit
    folder = convert(state, config, text_table='table.pt', wildcard='wildcard.pt')
    inferencer = OVInferencer(folder / 'benchmark.py', device='cpu')
    model = inferencer.model
    assert model.backbone.net.last_block == 'csa'  # the config's, since no weight shows it
    assert_close(model.neck.upsample.weight, state['backbone.0.interpolate1.0.weight'])
    assert_close(model.neck.convs[2].conv.weight, state['input_proj.2.0.weight'])
    table, wildcard = (torch.load(tmp_path / name) for name in ('table.pt', 'wildcard.pt'))
    expected = F.normalize(torch.stack([table['traffic_light'], wildcard['any key']]), dim=1)
    assert_close(model.backbone.text(['traffic light', 'object']), expected)

    # The photo fills 6 of the 8 rows of patches, and the encoder must know that.
    encoded, _ = model.encode(torch.zeros(1, 3, 48, 64), [(48, 64)])
    assert encoded['valid_ratios'][0].tolist() == [[1, 0.75]] * 3
    with pytest.raises(ValueError, match="lacks 'bus'.*--text-tower"):
        inferencer(PHOTO, ['cat', 'bus'])

    tower = f'{tiny_eva.removeprefix("local-dir:")}/open_clip_model.safetensors'
    folder = convert(state, config, 'both', text_table='table.pt', text_tower=tower)
    [result] = OVInferencer(folder / 'benchmark.py')(PHOTO, ['bus'], score_thr=0)
    assert set(result.pred_instances.label_names) == {'bus'}


def test_a_table_converts_alone_even_into_the_working_folder(vit, tmp_path, monkeypatch):
    (tmp_path / 'text').mkdir()
    monkeypatch.chdir(tmp_path / 'text')
    files = dict(text_table=tmp_path / 'table.pt', wildcard=tmp_path / 'wildcard.pt')
    [path] = convert_release(None, '.', **files)
    with safe_open(path, 'pt') as file:
        assert sorted(file.keys()) == ['cat', 'object', 'traffic light']


@pytest.mark.parametrize(
    ('key', 'value', 'cause'),
    [
        ('mask_head.weight', torch.ones(1), r'1 key unexpected \(mask_head.weight'),
        ('backbone.0.body.fc.bias', torch.ones(1), r'its CLIP .* unexpected \(visual.fc.bias'),
        ('backbone.0.body.bn1.running_var', None, r'missing \(visual.bn1.running_var'),
        ('transformer.enc_output.bias', None, r'missing \(memory_trans_fc.bias'),
        ('transformer.text_proj.layers.0.weight', None, r'missing \(text_projection'),
        ('transformer.tgt_embed.weight', torch.ones(9, 256), r'\(9, 256\), not \(10, 256\)'),
        ('class_embed.1.bias', torch.ones(1), 'should be a copy of class_embed.0.bias'),
        ('label_enc.weight', torch.full((4, 256), torch.nan), r'not finite \(label_enc'),
    ],
)
def test_a_faulty_key_is_named_and_nothing_is_left(resnet, tmp_path, key, value, cause):
    state, config = resnet
    state = {k: v for k, v in {**state, key: value}.items() if v is not None}
    with pytest.raises(ValueError, match=f'release.pth .*{cause}'):
        convert(state, config)
    assert not any((tmp_path / 'out').iterdir())


def test_inputs_that_do_not_go_together(resnet, vit, tmp_path, code_pickle):
    torch.save({'cat': torch.ones(7)}, tmp_path / 'narrow.pt')
    for model, files, cause in [
        (resnet, dict(text_table='table.pt'), 'holds its own text tower'),
        (vit, {}, 'holds no text: give'),
        (vit, dict(wildcard='wildcard.pt'), 'give --text-table too'),
        (vit, dict(text_table='table.pt', wildcard='table.pt'), 'has 2 entries, not one'),
        (vit, dict(text_table='narrow.pt'), r'narrow.pt .* \(7,\), not \(24,\)'),
        (vit, dict(text_tower='table.pt'), 'table.pt holds no text tower'),
        (resnet, dict(out='.'), 'give a new or empty folder'),
    ]:
        with pytest.raises(ValueError, match=cause):
            convert(*model, **files)
    for checkpoint, cause in [
        (tmp_path / 'release.pth', 'none of the four released models'),
        (tmp_path / 'table.pt', "has no 'model' entry"),
        (code_pickle, 'could run code'),
        (None, 'give a checkpoint'),
    ]:
        with pytest.raises(ValueError, match=cause):
            convert_release(checkpoint, tmp_path / 'out')


def test_a_run_with_other_settings_is_pointed_out(vit, tmp_path):
    state, config = vit
    torch.save(dict(model=state, args=Namespace(resolution=[96, 96])), tmp_path / 'run.pth')
    with pytest.warns(UserWarning, match=r'resolution=\[96, 96\], and benchmark.py has \[64, 64'):
        convert_release(
            tmp_path / 'run.pth', tmp_path / 'out', config=config, text_table=tmp_path / 'table.pt'
        )


def test_a_run_with_other_settings_than_a_released_models_is_refused(vit, tmp_path, monkeypatch):
    state, config = vit
    clip = Config.fromfile(config).model.backbone.model_name
    monkeypatch.setitem(RELEASES, 24, Release(config.name, clip, 8))
    monkeypatch.setattr('mmdet_ovext.apis.convert.config_path', lambda _: config)
    monkeypatch.setattr('mmdet_ovext.config_path', lambda n: str(config) if config.name in n else n)
    torch.save(dict(model=state, args=Namespace(resolution=[96, 96])), tmp_path / 'run.pth')
    with pytest.raises(ValueError, match=r'resolution=\[96, 96\], .* as --config'):
        convert_release(tmp_path / 'run.pth', tmp_path / 'out', text_table=tmp_path / 'table.pt')


def test_sentences_are_cut_as_in_the_run(resnet, tmp_path):
    state, config = resnet
    torch.save(dict(model=state, args=Namespace(text_len=25)), tmp_path / 'run.pth')
    convert_release(tmp_path / 'run.pth', tmp_path / 'out', config=config)
    assert Config.fromfile(tmp_path / 'out/benchmark.py').model.backbone.max_tokens == 25


@pytest.mark.parametrize('width', RELEASES)
def test_each_released_model_has_its_config_and_architecture(width):
    release = RELEASES[width]
    assert open_clip.get_model_config(release.clip)['embed_dim'] == width
    boosted = config_path(f'ov_dquo/{release.config.replace("_ov-", "_novel-boost_ov-")}')
    assert Config.fromfile(boosted).default_hooks.novel_boost.factor == release.novel_boost
