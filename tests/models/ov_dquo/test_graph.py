"""OV-DQUO's graph against its ``predict``, on tiny seeded CLIPs."""

import numpy as np
import pytest
import skimage.data
import torch
from mmdet.registry import MODELS
from mmengine import Config, init_default_scope
from PIL import Image
from safetensors.torch import save_file

from mmdet_ovext import OVInferencer, config_path
from mmdet_ovext.apis import export as api
from mmdet_ovext.apis.inference.request import make_request
from mmdet_ovext.export.agreement import compare_detections
from mmdet_ovext.models.detections import Detections
from mmdet_ovext.models.ov_dquo import detector
from mmdet_ovext.ops import tracing

NAMES = ['cat', 'traffic light', 'bus']
PHOTO = Image.fromarray(skimage.data.coffee()).resize((120, 90))
CONFIG = """
_base_ = {base!r}
model = {model}
test_dataloader = dict(dataset=dict(pipeline=[
    dict(type='LoadPicture'), dict(type='Resize', scale=({side}, {side}), keep_ratio=True),
    dict(type='PackOVInputs')]))
"""


@pytest.fixture
def save(tmp_path, cache_folder, monkeypatch):
    monkeypatch.setattr(detector, 'GENERAL_NAMES', detector.GENERAL_NAMES[:20])

    def save(base, side, **model):
        layers = dict(num_layers=1, layer_cfg=dict(ffn_cfg=dict(feedforward_channels=8)))
        model.update(num_queries=20, encoder=layers, decoder=layers, roqis=dict(num_candidates=30))
        config, weights = tmp_path / 'tiny.py', tmp_path / 'tiny.safetensors'
        config.write_text(CONFIG.format(base=str(config_path(base)), model=model, side=side))
        init_default_scope('mmdet')
        torch.manual_seed(0)
        built = MODELS.build(Config.fromfile(config).model)
        built.init_weights()
        for parameter in built.parameters():  # some start at zero and hide faults
            parameter.data += 0.03 * torch.randn_like(parameter)
        save_file({key: x.clone().contiguous() for key, x in built.state_dict().items()}, weights)
        return dict(model=config, weights=weights, device='cpu')

    return save


@pytest.fixture
def resnet(save, tiny_clip):
    def resnet(**model):
        parts = dict(backbone=dict(model_name=tiny_clip), neck=dict(in_channels=[128, 256]))
        return save('ov_dquo/ov-dquo-mini_clip-r50_ov-voc.py', 160, **parts, **model)

    return resnet


def assert_same(found, sample):
    expected = Detections.from_instances(sample.pred_instances)
    result = compare_detections(Detections(*found), expected, side=20)
    assert len(found[1]) == len(expected.scores) and result.compared > 5 and not result.unmatched


def assert_graph_agrees(options, monkeypatch, **request):
    """Run the graph in torch, along the branches that an export records."""
    inferencer = OVInferencer(**options)
    [expected] = inferencer(PHOTO, NAMES, score_thr=0, **request)
    request = inferencer.accept(make_request(NAMES, score_thr=0, **request))
    with inferencer.running():
        graph = api.build_graph(inferencer, request, PHOTO.size)
        monkeypatch.setattr(tracing, '_is_exporting', lambda: True)
        found = graph(torch.from_numpy(np.array(PHOTO)), api.graph_thresholds(request))
    assert_same(found, expected)


@pytest.mark.parametrize('request_', [dict(per_class=True), dict(ignore='dog')])
def test_mirror_and_voting(resnet, monkeypatch, request_):
    assert_graph_agrees(resnet(), monkeypatch, **request_)


def test_a_vit_with_padding(save, tiny_eva, monkeypatch):
    backbone = dict(model_name=tiny_eva, image_size=64, out_indices=(0, 1, 2), templates='a {}')
    parts = dict(
        backbone=dict(backbone, pretrained=None, text_table=None), neck=dict(in_channels=[16] * 3)
    )
    options = save('ov_dquo/ov-dquo_eva02-b16_8xb4-35e_ov-lvis.py', 64, **parts)
    assert_graph_agrees(options, monkeypatch)


@pytest.mark.skipif(torch.__version__ < api.OLDEST_TORCH, reason='torch is too old')
def test_the_file_on_another_photo(resnet, tmp_path):
    from mmdet_ovext.export.onnx_file import OnnxDetector

    options = resnet(bbox_head=dict(score_from='fine', none_rank=None), test_cfg=dict(mirror=False))
    api.export_onnx(NAMES, tmp_path / 'a.onnx', size=PHOTO.size, score_thr=0, **options)
    found = OnnxDetector(tmp_path / 'a.onnx')(np.array(PHOTO))
    assert_same(found, *OVInferencer(**options)(PHOTO, NAMES, score_thr=0))
