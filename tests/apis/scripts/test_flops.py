"""The counts of get_flops, against sums by hand and mmengine's counter on stock layers."""

import copy
import re

import pytest
import torch
from mmdet.models.layers import DeformableDetrTransformerEncoder
from mmengine.analysis import FlopAnalyzer
from safetensors.torch import load_file
from torch import nn

from mmdet_ovext import config_path
from mmdet_ovext.apis.scripts.flops import count_flops
from mmdet_ovext.apis.scripts.launcher import ADAPTERS
from mmdet_ovext.ops import use_fast_layers
from mmdet_ovext.ops.deform_conv import deform_conv
from mmdet_ovext.paths import resource_path

pytestmark = pytest.mark.filterwarnings('ignore')

# OpenAI's RN50 without its attention pool, by mmengine's counter on open_clip's own layers.
CLIP_FLOPS, CLIP_PARAMETERS = 10.95e9, 102.0e6  # at 320 x 320; both towers


def test_fast_layers_count_as_mmengine_counts_the_stock_ones(all_products_in_onednn):
    attention = dict(embed_dims=16, num_heads=2, num_levels=2, num_points=3)
    layer = dict(self_attn_cfg=attention, ffn_cfg=dict(embed_dims=16, feedforward_channels=24))
    stock = DeformableDetrTransformerEncoder(num_layers=2, layer_cfg=layer).eval()
    fast, x = copy.deepcopy(stock), torch.randn(1, 92, 16)
    use_fast_layers(fast)
    levels = torch.tensor([[8, 9], [4, 5]]), torch.tensor([0, 72]), torch.ones(1, 2, 2)
    inputs = x, x, torch.zeros(1, 92).bool(), *levels
    counts = FlopAnalyzer(stock, inputs).by_operator()
    expected = counts['linear'] + counts['grid_sampler']
    assert count_flops(lambda: fast(*inputs)) == count_flops(lambda: stock(*inputs)) == expected


@pytest.mark.parametrize('need_weights', [False, True])
def test_attention_by_hand(need_weights):
    layer, x = nn.MultiheadAttention(16, 2, batch_first=True).eval(), torch.randn(3, 10, 16)
    found = count_flops(lambda: layer(x, x, x, need_weights=need_weights))
    assert found == 3 * (4 * 10 * 16 * 16 + 2 * 10 * 10 * 16)


def test_deformable_convolution_by_hand():
    image, offset, mask = (torch.rand(1, channels, 6, 7) for channels in (8, 18, 9))
    weight = torch.rand(5, 8, 3, 3)
    found = count_flops(
        lambda: deform_conv([image], [offset], [mask], weight, None, stride=1, padding=1)
    )
    assert found == 6 * 7 * 9 * 8 * (5 + 4)  # five outputs, and four corners of each sample


@pytest.fixture
def get_flops(run, capsys):
    def count(config, **options):
        run('get_flops', config, '--num-images', 1, **options)
        found = re.findall(r'^(?:Flops|Params): ([\d.]+)(\w)$', capsys.readouterr().out, re.M)
        return [float(n) * dict(K=1e3, M=1e6, G=1e9, T=1e12)[unit] for n, unit in found]

    return count


def test_ov_dquo_counts_clip_and_the_decoder(get_flops):
    config = config_path('ov_dquo/ov-dquo-mini_clip-r50_ov-voc.py')
    flops, parameters = get_flops(config, model__test_cfg__mirror=False)
    assert CLIP_FLOPS < flops < 1.5 * CLIP_FLOPS
    own = load_file(resource_path('weights/ov-dquo-mini.safetensors')).values()
    assert parameters == pytest.approx(CLIP_PARAMETERS + sum(x.numel() for x in own), abs=1e6)

    more, _ = get_flops(config, model__test_cfg__mirror=False, model__decoder__num_layers=4)
    queries, tokens, width, samples = 100, 20 * 20 + 10 * 10, 128, 4 * 2 * 4
    attention = queries * width * (4 * width + 2 * queries)
    sampling = queries * (3 * samples * width + 4 * samples * width // 4 + width * width)
    boxes = 2 * queries * (2 * width * width + 4 * width)  # in the decoder, and in the head
    rest = tokens * width * width + queries * width * (2 * 512 + 512 + width)  # FFN and positions
    assert more - flops == pytest.approx(attention + sampling + boxes + rest, abs=2e6)


def test_grounding_dino_counts_each_prompt(get_flops):
    config = config_path('sinks/gdino-mini_sinks_bgfp-voc.py')
    few, parameters = get_flops(config, val_dataloader__dataset__negatives_per_image=1)
    more, _ = get_flops(config, val_dataloader__dataset__negatives_per_image=3)
    encoder = 2 * 500 * 128 * 2 * 384  # the feed-forward layers alone, for one prompt
    assert CLIP_FLOPS < few < more - 2 * encoder < 1.5 * CLIP_FLOPS
    assert parameters > CLIP_PARAMETERS + 108e6  # BERT


def test_cached_feature_maps_do_not_hide_clip(get_flops):
    flops, _ = get_flops(config_path('open_world/oln-mini_clip-r50_ov-voc.py'))
    assert CLIP_FLOPS < flops < 1.1 * CLIP_FLOPS


def test_the_unadapted_script_traces_and_warns_of_what_it_misses(get_flops, monkeypatch):
    monkeypatch.delitem(ADAPTERS, 'analysis_tools/get_flops')
    with pytest.warns(UserWarning, match='ends before the decoder'):
        flops, _ = get_flops(config_path('ov_dquo/ov-dquo-mini_clip-r50_ov-voc.py'))
    assert CLIP_FLOPS < flops < 1.5 * CLIP_FLOPS


def test_a_stock_detector_keeps_mmengines_count(get_flops, stock_config, tmp_path):
    config = tmp_path / 'stock.py'
    config.write_text(f'_base_ = {str(stock_config)!r}\nval_dataloader = _base_.test_dataloader')
    flops, _ = get_flops(config)
    assert flops > 16 * 16 * 4 * 3 * 49  # the stem's convolution
