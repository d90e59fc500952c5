"""mmdet's scripts on the mini configs and their shipped weights, on two photos of VOC."""

import re

import matplotlib.axes
import mmengine
import numpy as np
import pytest
import torch
from mmdet.visualization import DetLocalVisualizer
from PIL import Image
from torchvision.ops import box_iou

from mmdet_ovext import config_path
from mmdet_ovext.apis.scripts.launcher import find_script
from mmdet_ovext.paths import resource_path

OV_DQUO = config_path('ov_dquo/ov-dquo-mini_clip-r50_ov-voc.py')
GDINO = config_path('sinks/gdino-mini_clip-r50_ov-voc.py')
SINKS = config_path('sinks/gdino-mini_sinks_bgfp-voc.py')
OV_DQUO_WEIGHTS = resource_path('weights/ov-dquo-mini.safetensors')
GDINO_WEIGHTS = resource_path('weights/gdino-mini.safetensors')

pytestmark = pytest.mark.filterwarnings('ignore')


def test_names_of_scripts():
    for name in ('get_flops', 'analysis_tools/get_flops.py', 'tools/analysis_tools/get_flops.py'):
        assert find_script(name) == 'analysis_tools/get_flops'
    assert find_script('browse_dataset') == 'analysis_tools/browse_dataset'
    assert find_script('mot/browse_dataset') == 'analysis_tools/mot/browse_dataset'
    with pytest.raises(ValueError, match='did you mean get_flops'):
        find_script('flops')


def test_the_launcher_runs_a_script_that_needs_mmdets_models(run_tool):
    """This one imports mmdet's ops, and its neighbour as ``tools.analysis_tools``."""
    assert '--corruptions' in run_tool('run_mmdet.py', 'test_robustness', '--help').stdout


@pytest.fixture
def drawn_names(monkeypatch):
    """The texts on each picture that is drawn, by its name."""
    names = {}
    add, draw = DetLocalVisualizer.add_datasample, DetLocalVisualizer.draw_texts

    def add_datasample(self, name, *args, **kwargs):
        names[name] = self.drawn = []
        add(self, name, *args, **kwargs)

    def draw_texts(self, text, *args, **kwargs):
        self.drawn.append(text)
        return draw(self, text, *args, **kwargs)

    monkeypatch.setattr(DetLocalVisualizer, 'add_datasample', add_datasample)
    monkeypatch.setattr(DetLocalVisualizer, 'draw_texts', draw_texts)
    return names


def test_browse_dataset_names_unknown_boxes(run, voc, drawn_names, tmp_path):
    run('browse_dataset', OV_DQUO, '--not-show', '--output-dir', 'shown')
    for file, names in voc.boxes.items():
        assert drawn_names[file] == names + ['unknown 0.75'] * ('dog' in names)
        assert Image.open(tmp_path / 'shown' / file).size == (320, 320)


def test_browse_dataset_names_the_boxes_of_a_sampled_prompt(run, voc, drawn_names):
    options = dict(train_dataloader__dataset__pipeline__5__rename_prob=0)
    run('browse_dataset', GDINO, '--not-show', '--output-dir', 'shown', **options)
    for file, names in voc.boxes.items():
        assert drawn_names[file] and set(drawn_names[file]) <= set(names)


def test_browse_dataset_needs_a_training_set(run):
    with pytest.raises(ValueError, match='has no train_dataloader'):
        run('browse_dataset', config_path('sinks/owlvit-b32_bgfp.py'))


@pytest.fixture
def confusion(run, voc, monkeypatch, tmp_path):
    """Return the classes of the matrix's cells of 50% and more, as (truth, prediction)."""
    matrices, imshow = [], matplotlib.axes.Axes.imshow
    monkeypatch.setattr(
        matplotlib.axes.Axes, 'imshow', lambda ax, x, **k: matrices.append(x) or imshow(ax, x, **k)
    )
    names = [category['name'] for category in voc.data['categories']] + ['background']

    def plot(config, **options):
        run('confusion_matrix', config, 'found.pkl', 'matrix', **options)
        assert (tmp_path / 'matrix/confusion_matrix.png').is_file()
        return {(names[i], names[j]) for i, j in np.argwhere(matrices[-1] >= 50)}

    return plot


def test_tta_and_the_confusion_matrix_of_ov_dquo(run, confusion):
    one_view = dict(model__test_cfg__mirror=False)
    run('test', OV_DQUO, OV_DQUO_WEIGHTS, '--out', 'plain.pkl', **one_view)
    run('test', OV_DQUO, OV_DQUO_WEIGHTS, '--out', 'found.pkl', '--tta', **one_view)
    for plain, merged in zip(*map(mmengine.load, ('plain.pkl', 'found.pkl')), strict=True):
        one, both = plain['pred_instances'], merged['pred_instances']
        assert both['label_names'] == [merged['text'][label] for label in both['labels']]
        assert both['scores'][0] >= one['scores'][0] and len(both['scores']) == 100
        assert not torch.isin(both['scores'][:20], one['scores']).all()  # the mirror image's
        assert box_iou(both['bboxes'][:1], one['bboxes'][:1]) > 0.5
    assert {('car', 'car'), ('person', 'person')} <= confusion(OV_DQUO)


def test_tta_and_the_confusion_matrix_of_a_probing_run_with_sinks(run, confusion, tmp_path):
    """Each photo is asked for a few classes, so a label is not the index of its class."""
    options = dict(test_dataloader__dataset__negatives_per_image=2)
    sinks = dict(test_dataloader__dataset__pipeline__4__num_sinks=3)
    run('test', SINKS, GDINO_WEIGHTS, '--out', 'found.pkl', '--tta', **options, **sinks)
    for result in mmengine.load('found.pkl'):
        assert result['answered_with_sinks'] and result['sinks']['num_sinks'] == 3
        assert result['answered_per_class'] and not result['flip']
    [log] = tmp_path.rglob('*.log')
    assert float(re.findall(r'bgfp/AP50: (\S+)', log.read_text())[-1]) > 0.5
    assert {('car', 'car'), ('person', 'person')} <= confusion(SINKS, **options)


@pytest.mark.parametrize('pack', ['PackOVInputs', 'PackDetInputs'])
def test_pseudo_labels_in_a_stock_detector_are_refused_under_mmdets_runtime(run, tmp_path, pack):
    (tmp_path / 'stock.py').write_text(f"""
_base_ = [
    'mmdet::_base_/models/retinanet_r50_fpn.py',
    'mmdet::_base_/default_runtime.py',
    {config_path('_base_/datasets/ov-voc.py')!r},
]
model = dict(
    backbone=dict(depth=18, base_channels=4, stem_channels=4, init_cfg=None),
    neck=dict(in_channels=[4, 8, 16, 32], out_channels=4),
    bbox_head=dict(num_classes=15, in_channels=4, feat_channels=4))
optim_wrapper = dict(optimizer=dict(type='SGD', lr=0))
train_cfg = dict(by_epoch=True, max_epochs=1)
val_dataloader = val_evaluator = test_dataloader = test_evaluator = None
""")
    options = dict(train_dataloader__dataset__pipeline__5__type=pack)
    with pytest.raises(ValueError, match='pseudo labels belong in OVDQUO, FVLM or OLN'):
        run('train', 'stock.py', **options)
    if pack == 'PackDetInputs':
        run('train', 'stock.py', train_dataloader__dataset__pseudo_file=None, **options)
        assert (tmp_path / 'work_dirs/stock/epoch_1.pth').is_file()
