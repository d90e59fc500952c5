"""OVInferencer on the real detectors, against the Runner's test loop on the same config."""

import json
from importlib.resources import files

import pytest
import torch
import transformers
from mmdet.registry import MODELS
from mmengine.config import Config
from mmengine.registry import DefaultScope
from mmengine.runner import Runner
from PIL import Image
from safetensors.torch import save_file

from mmdet_ovext.apis import OVInferencer
from mmdet_ovext.checkpoints import load_weights
from mmdet_ovext.paths import config_path, resource_path

CLASSES = ['cat', 'Traffic_light', 'sink']


@pytest.fixture(scope='module')
def data(tmp_path_factory):
    """A data set of one photo, a JPEG stored on its side."""
    folder = tmp_path_factory.mktemp('data')
    exif = Image.Exif()
    exif[0x0112] = 6
    with Image.open(files('skimage.data') / 'chelsea.png') as photo:
        photo.rotate(90, expand=True).save(folder / 'cat.jpg', exif=exif)
    box = dict(id=1, image_id=1, category_id=0, bbox=[0, 0, 420, 300], area=126000, iscrowd=0)
    dataset = dict(
        images=[dict(id=1, file_name='cat.jpg', width=451, height=300)],
        categories=[dict(id=index, name=name) for index, name in enumerate(CLASSES)],
        annotations=[box],
    )
    (folder / 'val.json').write_text(json.dumps(dataset))
    return folder


@pytest.fixture(scope='module')
def grounding_config(tmp_path_factory):
    """MM-Grounding-DINO-T's config, shrunk, with seeded random weights as its load_from."""
    folder = tmp_path_factory.mktemp('grounding')
    words = ['[PAD]', *(f'[unused{i}]' for i in range(99)), '[UNK]', '[CLS]', '[SEP]', '[MASK]']
    words += [*'.?[()]', 'cat', 'traffic', 'light', 'sink']
    (folder / 'vocab.txt').write_text('\n'.join(words))
    transformers.BertConfig(
        vocab_size=len(words),
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=16,
    ).save_pretrained(folder)

    config = Config.fromfile(config_path('sinks/mm-gdino-t_sinks_bgfp-coco.py'))
    shrunk = dict(
        num_queries=30,
        language_model=dict(name=str(folder)),
        backbone=dict(embed_dims=12, depths=[1, 1, 1, 1]),
        neck=dict(in_channels=[24, 48, 96]),
        encoder=dict(num_layers=1),
        decoder=dict(num_layers=1),
        test_cfg=dict(max_per_img=20),
    )
    config.merge_from_dict(dict(model=shrunk, load_from=str(folder / 'seeded.safetensors')))
    config.test_dataloader.dataset.pipeline[1].scale = (96, 160)
    (folder / 'tiny.py').write_text(config.pretty_text)

    torch.manual_seed(0)
    with DefaultScope.overwrite_default_scope('mmdet'):
        model = MODELS.build(config.model)
    for parameter in model.parameters():  # a fresh model all but ignores its text
        parameter.data = torch.randn_like(parameter) * 0.1 + (parameter == 1)
    save_file({key: value.clone() for key, value in model.state_dict().items()}, config.load_from)
    return folder / 'tiny.py'


def runner_predictions(config_file, weights, data):
    """What the test loop of tools/test.py computes, from the config's own data loader."""
    config = Config.fromfile(config_file)
    config.test_dataloader.update(num_workers=0, persistent_workers=False)
    config.test_dataloader.dataset.update(
        data_root=str(data), ann_file='val.json', data_prefix=dict(img='')
    )
    with DefaultScope.overwrite_default_scope('mmdet'), torch.no_grad():
        model = MODELS.build(config.model).eval()
        load_weights(model, weights)
        [batch] = Runner.build_dataloader(config.test_dataloader)
        return model.test_step(batch)[0].pred_instances


def assert_same(found, expected):
    assert len(found) > 0 and found.label_names == expected.label_names
    for field in ('bboxes', 'scores', 'labels'):
        assert torch.equal(found[field], expected[field])


def test_the_shipped_model_equals_the_test_loop(data):
    inferencer = OVInferencer('ov-dquo-mini', device='cpu')
    [sample] = inferencer(data, classes=CLASSES, per_class=True, score_thr=0)
    expected = runner_predictions(
        config_path('ov_dquo/ov-dquo-mini_clip-r50_bgfp-voc.py'),
        resource_path('weights/ov-dquo-mini.safetensors'),
        data,
    )
    assert_same(sample.pred_instances, expected)


def test_a_grounding_model_equals_the_test_loop(grounding_config, data):
    inferencer = OVInferencer(grounding_config, device='cpu')
    [sample] = inferencer(data, classes=CLASSES, per_class=True, score_thr=0)
    expected = runner_predictions(grounding_config, inferencer.settings['weights'], data)
    assert_same(sample.pred_instances, expected)
    assert inferencer.settings['sinks'] == dict(num_sinks=24, init='mean', discard='argmax', seed=0)


def test_sink_arguments_act_as_the_same_values_in_the_config(grounding_config, data, tmp_path):
    def run(config_file, **options):
        inferencer = OVInferencer(config_file, device='cpu', **options)
        return inferencer(data, classes=CLASSES, score_thr=0)[0].pred_instances

    config = Config.fromfile(grounding_config)
    config.test_dataloader.dataset.pipeline[-1].update(num_sinks=3, init='random', discard='pair')
    (tmp_path / 'edited.py').write_text(config.pretty_text)
    found = run(grounding_config, sinks=3, sink_init='random', sink_discard='pair')
    assert_same(found, run(tmp_path / 'edited.py'))

    without = run(tmp_path / 'edited.py', sinks=0)
    assert len(found) == len(without) == 20 and not torch.allclose(found.scores, without.scores)
    with pytest.raises(ValueError, match="got 'zeros'"):
        run(grounding_config, sink_init='zeros')


@pytest.mark.parametrize('model', ['ov-dquo-mini', 'grounding'])
def test_bf16_leaves_scores_and_boxes_with_fp32_digits(model, grounding_config, monkeypatch):
    monkeypatch.setattr(torch.cpu, 'get_capabilities', lambda: dict(bf16=True), raising=False)
    if model == 'grounding':
        inferencer = OVInferencer(grounding_config, None, 'cpu', 'bf16', sink_discard='pair')
    else:
        inferencer = OVInferencer(model, None, 'cpu', 'bf16')
    with Image.open(files('skimage.data') / 'motorcycle_left.png') as photo:  # it gives many boxes
        # At this size relative coordinates are scaled by a power of two, which keeps their digits.
        [sample] = inferencer(photo.resize((256, 256)), classes='cat', score_thr=0)
    found = sample.pred_instances
    edges = found.bboxes[(found.bboxes > 0) & (found.bboxes < 255)]
    for values in (found.scores, edges):
        assert values.dtype == torch.float32 and len(values) >= 20
        assert torch.isclose(values, values.bfloat16().float(), 1e-6, 0).float().mean() < 0.1
