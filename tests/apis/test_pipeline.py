"""OVInferencer on the real detectors, against the Runner's test loop on the same config."""

import ast
import json
import os
import re
import socket
from importlib.resources import files
from string import ascii_lowercase as LETTERS

import numpy as np
import pytest
import torch
from mmdet.apis import DetInferencer
from mmdet.registry import MODELS, TRANSFORMS
from mmengine.config import Config
from mmengine.registry import DefaultScope
from mmengine.runner import Runner
from PIL import Image

from mmdet_ovext.apis import OVInferencer, calibrate, detect_photos, read_image
from mmdet_ovext.apis.inference.request import Request
from mmdet_ovext.apis.model_index import resolve_model
from mmdet_ovext.checkpoints import load_weights
from mmdet_ovext.paths import config_path, resource_path

CLASSES = ['cat', 'dump truck', 'truck', 'Dining_Table', 'sink', 'st. bernard']
CLASSES += ['bow_(weapon)', 'bow_(decorative_ribbons)', 'a cat on the floor, asleep']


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


@pytest.mark.usefixtures('unmerged')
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


@pytest.mark.filterwarnings('ignore')  # of COCO's classes and palette, which play no part
@pytest.mark.parametrize('model', ['ov-dquo-mini', 'grounding'])
def test_mmdets_inferencer_gives_the_same_boxes(model, grounding_config, data):
    spec = resolve_model(grounding_config if model == 'grounding' else model)
    ours = OVInferencer(spec.config.filename, device='cpu')
    stock = DetInferencer(spec.config.filename, spec.weights, 'cpu', show_progress=False)
    photo, prompts = str(data / 'cat.jpg'), [['cat'], ['traffic light', 'Cat']]
    found = stock(
        [photo] * 2, texts=prompts, batch_size=2, return_datasamples=True, return_vis=True
    )
    for sample, classes in zip(found['predictions'], prompts, strict=True):
        unmerged = ours.run(read_image(photo), Request(tuple(classes)))
        assert_same(sample.pred_instances, unmerged.pred_instances)
    assert [picture.shape for picture in found['visualization']] == [(300, 451, 3)] * 2


@pytest.mark.parametrize(
    'classes', ['can', CLASSES, [a + b for a in 'abcde' for b in LETTERS]], ids=len
)
@pytest.mark.usefixtures('unmerged')
def test_the_command_answers_each_entry_offline(
    grounding_config, data, classes, tmp_path, monkeypatch
):
    """No class is lost, split or renamed, in one prompt or in several, and no sink is returned."""
    config = Config.fromfile(grounding_config)
    config.model.test_cfg.update(max_per_img=10_000, chunked_size=100)
    (tmp_path / 'uncapped.py').write_text(config.pretty_text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(socket.socket, 'connect', lambda *_: pytest.fail('the network was used'))
    options = dict(model='uncapped.py', score_thr=0, sink_discard='pair', draw=False)
    dataset = detect_photos(data, classes, 'out', **options)
    names = [classes] if isinstance(classes, str) else classes
    assert [category['name'] for category in dataset['categories']] == names
    ids = sorted(box['category_id'] for box in dataset['annotations'])
    assert ids == sorted([*range(1, len(names) + 1)] * config.model.num_queries)
    assert sorted(os.listdir()) == ['out', 'uncapped.py']


def test_a_refused_name_leaves_the_folder_usable(grounding_config, data, tmp_path):
    with pytest.raises(ValueError, match='has no tokens'):
        detect_photos(data, ['cat', '(x)'], tmp_path, model=grounding_config)
    assert len(detect_photos(data, 'cat', tmp_path, model=grounding_config)['images']) == 1


def test_a_calibration_belongs_to_its_sink_settings(grounding_config, data, tmp_path):
    file = tmp_path / 'cat.json'
    calibrate(data, 'cat', 0.96, file, model=grounding_config, sinks=3, sink_discard='pair')
    same = OVInferencer(grounding_config, sinks=3, sink_init='mean', sink_discard='pair')
    assert len(same(data, 'cat', calibration=file)[0].pred_instances) == 0
    with pytest.raises(ValueError, match='sinks: num_sinks was 3 and is now 24; discard was'):
        OVInferencer(grounding_config)(data, 'cat', calibration=file)


def test_compared_sinks_equal_their_own_runs(grounding_config, data):
    image, variants = read_image(data / 'cat.jpg'), [None, dict(num_sinks=3, discard='pair')]
    compared = OVInferencer(grounding_config).compare_sinks(image, ('cat',), variants)
    for sample, count in zip(compared, (0, 3), strict=True):
        alone = OVInferencer(grounding_config, sinks=count, sink_discard='pair')
        assert_same(sample.pred_instances, alone(image, 'cat', score_thr=0)[0].pred_instances)


@pytest.mark.parametrize('kind', ['turned.jpg', 'cmyk.jpg', 'grey.jpg', '16-bit.png', 'plain.webp'])
def test_every_shipped_config_loads_photos_as_the_command_does(kind, patches, tmp_path):
    """So ``tools/test.py`` sees the same upright pixels."""
    exif = Image.Exif()
    exif[0x0112] = 6 if kind == 'turned.jpg' else 1
    grey = patches.convert('L')
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    photo = {'cmyk.jpg': patches.convert('CMYK'), 'grey.jpg': grey, '16-bit.png': deep}
    photo.get(kind, patches).save(tmp_path / kind, exif=exif)
    sources = ''.join(path.read_text('utf-8') for path in resource_path('configs').rglob('*.py'))
    steps = set(re.findall(r"dict\(type='Load(?:Image|Picture).*?\)", sources))
    assert steps
    for step in steps:
        options = {x.arg: ast.literal_eval(x.value) for x in ast.parse(step).body[0].value.keywords}
        loaded = TRANSFORMS.build(options)(dict(img_path=str(tmp_path / kind)))['img']
        assert np.array_equal(loaded, read_image(tmp_path / kind)), step
