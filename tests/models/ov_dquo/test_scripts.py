"""The shipped configs through the real scripts, on photos that scikit-image bundles."""

import json
import re

import pytest
import skimage.data
import torch
from mmdet.apis import DetInferencer
from mmengine import Config
from mmengine.runner import Runner
from mmengine.runner.checkpoint import CheckpointLoader
from PIL import Image

from mmdet_ovext import config_path
from mmdet_ovext.apis import score_results
from mmdet_ovext.paths import resource_path

MINI = config_path('ov_dquo/ov-dquo-mini_clip-r50_ov-voc.py')
BGFP = config_path('ov_dquo/ov-dquo-mini_clip-r50_bgfp-voc.py')
SIGNATURE = 'backbone.frozen_signature'
CLASSES = ('bird', 'bus', 'cat', 'cow', 'motorbike', 'person', 'sofa', 'cup')
# Model-labelled boxes.
PHOTOS = [
    (skimage.data.astronaut, 'person', [20, 15, 345, 497]),
    (skimage.data.chelsea, 'cat', [0, 0, 410, 300]),
    (skimage.data.coffee, 'cup', [170, 18, 242, 290]),
    (lambda: skimage.data.stereo_motorcycle()[0], 'motorbike', [115, 75, 570, 375]),
    (skimage.data.rocket, None, None),
]

KILLER = """
import os, signal
from mmengine.hooks import Hook
from mmengine.registry import HOOKS

@HOOKS.register_module()
class Killer(Hook):
    def after_train_iter(self, runner, **kwargs):
        if runner.iter == int(os.environ.get('KILL_AT', -1)):
            os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture(scope='module')
def voc(tmp_path_factory):
    """The environment for a folder laid out like OV-VOC, with an odd number of photos."""
    root = tmp_path_factory.mktemp('my voc')
    (root / 'images').mkdir()
    categories = [dict(id=i, name=name) for i, name in enumerate(CLASSES, start=1)]
    dataset = dict(images=[], annotations=[], categories=categories)
    for i, (load, name, box) in enumerate(PHOTOS):
        photo = Image.fromarray(load())
        photo.save(root / f'images/{i}.jpg', quality=95)
        size = dict(width=photo.width, height=photo.height)
        dataset['images'].append(dict(id=i, file_name=f'{i}.jpg', **size))
        if name:
            category = CLASSES.index(name) + 1
            dataset['annotations'].append(dict(image_id=i, category_id=category, bbox=box))
    for split in ('train', 'val'):
        (root / f'{split}.json').write_text(json.dumps(dataset))
    helmet = dict(image_id=0, bbox=[278, 345, 228, 167], category_id=-1, pseudo=1, weight=0.8)
    (root / 'pseudo.json').write_text(json.dumps([helmet]))
    return dict(OVEXT_VOC=root)


def metrics(process, stage='test'):
    line = re.findall(rf'Epoch\({stage}\).*', process.stdout)[-1]
    return {key: float(value) for key, value in re.findall(r'(\w+/[\w.]+): (\S+)', line)}


def test_two_ranks_train_resume_after_a_kill_and_test(run_tool, voc, tiny_clip, tmp_path):
    """A user's config inherits ours. Three photos have base boxes: two steps an epoch."""
    (tmp_path / 'killer.py').write_text(KILLER)
    config = tmp_path / 'mine.py'
    config.write_text(f"""
_base_ = [__import__('mmdet_ovext').config_path('ov_dquo/ov-dquo-mini_clip-r50_ov-voc.py')]
model = dict(backbone=dict(model_name={tiny_clip!r}), neck=dict(in_channels=[128, 256]))
train_dataloader = dict(batch_size=1)
train_cfg = dict(max_epochs=3)
default_hooks = dict(logger=dict(interval=1))
custom_imports = dict(imports=['mmdet_ovext', 'killer'])
custom_hooks = [dict(type='Killer')]
""")
    env = dict(voc, PYTHONPATH=tmp_path, OVEXT_CACHE=tmp_path / 'cache')
    work = tmp_path / 'work'
    train = ('dist_train.sh', config, 2, '--work-dir', work)

    killed = run_tool(*train, env=dict(env, KILL_AT=3), check=False)
    assert killed.returncode != 0
    assert [path.name for path in work.glob('*.pth')] == ['epoch_1.pth'], killed.stdout[-3000:]
    first = CheckpointLoader.load_checkpoint(str(work / 'epoch_1.pth'))

    resumed = run_tool(*train, '--resume', env=env)
    steps = re.findall(r'Epoch\(train\) +\[(\d)\]\[(\d)/2\]', resumed.stdout)
    assert steps == [('2', '1'), ('2', '2'), ('3', '1'), ('3', '2')]
    last = CheckpointLoader.load_checkpoint(str(work / 'epoch_3.pth'))
    assert {int(state['step']) for state in last['optimizer']['state'].values()} == {6}
    assert last['meta']['dataset_meta']['classes'] == ('cat', 'person', 'cup')
    prompt = 'backbone.region_prompt'
    assert [key for key in last['state_dict'] if key.startswith('backbone')] == [prompt, SIGNATURE]
    for key in (prompt, 'text_projection.layers.0.weight', 'denoising.label_embedding.weight'):
        assert not torch.equal(first['state_dict'][key], last['state_dict'][key])

    tested = run_tool('test.py', config, work / 'epoch_3.pth', env=env)
    assert {'coco/base_ap50', 'coco/novel_ap50'} <= set(metrics(tested))
    assert metrics(tested) == metrics(resumed, 'val')


def test_a_region_prompt_trains_from_its_config(run_tool, voc, tmp_path):
    config = config_path('ov_dquo/region-prompt_clip-r50_ov-voc.py')
    env = dict(voc, OVEXT_CACHE=tmp_path / 'cache')
    found = metrics(run_tool('train.py', config, '--work-dir', tmp_path, env=env), 'val')
    assert found['coco/base_ap'] == found['coco/novel_ap'] == 1  # true boxes, rightly named
    state = CheckpointLoader.load_checkpoint(str(tmp_path / 'epoch_1.pth'))['state_dict']
    shapes = {key: x.shape for key, x in state.items()}
    assert shapes == {'backbone.region_prompt': (50, 2048), SIGNATURE: (16,)}


def test_the_shipped_head_finds_base_and_novel_objects(run_tool, voc):
    weights = resource_path('weights/ov-dquo-mini.safetensors')
    found = metrics(run_tool('test.py', MINI, weights, env=voc))
    assert found['coco/novel_ap50'] == 1  # the motorbike
    assert found['coco/base_ap50'] > 0.6


def test_novel_ap_is_refused_for_a_class_that_was_trained_on(voc, monkeypatch, tmp_path):
    monkeypatch.setenv('OVEXT_VOC', str(voc['OVEXT_VOC']))
    cfg = Config.fromfile(MINI)
    cfg.update(work_dir=str(tmp_path), experiment_name='leak', log_level='WARNING')
    cfg.load_from = str(resource_path('weights/ov-dquo-mini.safetensors'))
    cfg.train_dataloader.dataset.novel_classes = ('bird', 'bus', 'cow', 'motorbike')
    cfg.test_dataloader.dataset.novel_classes = ('bus', 'cat')
    runner = Runner.from_cfg(cfg)
    with pytest.raises(
        ValueError, match=r"test_dataloader.* \['cat'\], which the model is trained"
    ):
        runner.test()
    with pytest.raises(
        ValueError, match=r"val_dataloader.* \['sofa'\], which the model is trained"
    ):
        runner.train()


def test_mmdets_inferencer_runs_the_config_and_a_caption_is_refused(monkeypatch):
    monkeypatch.setenv('OVEXT_VOC', "it's a\\folder")
    inferencer = DetInferencer(MINI, str(resource_path('weights/ov-dquo-mini.safetensors')), 'cpu')
    assert inferencer.cfg.test_dataloader.dataset.data_root == "it's a\\folder"
    cat = skimage.data.chelsea()[..., ::-1].copy()
    assert inferencer(cat, texts=[['bus', 'cat']])['predictions'][0]['labels'][0] == 1
    with pytest.raises(ValueError, match='looks like several classes'):
        inferencer(cat, texts='cat. bus', custom_entities=True)


def test_mmdets_inferencer_refuses_weights_that_do_not_fit():
    config = Config.fromfile(MINI)
    config.model.decoder.num_layers = 4
    with pytest.raises(ValueError, match=r'does not fit OVDQUO: \d+ keys missing \(bbox_head'):
        DetInferencer(config, str(resource_path('weights/ov-dquo-mini.safetensors')), 'cpu')


def test_the_shipped_head_refuses_another_clip():
    config = Config.fromfile(MINI)
    config.model.backbone.pretrained = 'random'
    with pytest.raises(ValueError, match='belong to another CLIP'):
        DetInferencer(config, str(resource_path('weights/ov-dquo-mini.safetensors')), 'cpu')


def test_one_rank_two_ranks_and_the_results_file_give_the_same_bgfp(run_tool, voc, tmp_path):
    weights = resource_path('weights/ov-dquo-mini.safetensors')
    outfile = tmp_path / 'results.json'
    option = f'test_evaluator.outfile={outfile}'
    one = metrics(run_tool('test.py', BGFP, weights, '--cfg-options', option, env=voc))
    assert metrics(run_tool('dist_test.sh', BGFP, weights, 2, env=voc)) == one
    scored = score_results(outfile, voc['OVEXT_VOC'] / 'val.json')
    assert {f'bgfp/{key}': value for key, value in scored.items()} == pytest.approx(one, abs=1e-4)
    assert one['bgfp/AP'] >= one['bgfp/AP_fpr0.25'] >= one['bgfp/AP_fpr0.05'] > 0.2
