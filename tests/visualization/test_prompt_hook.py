import os
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from mmdet.engine.hooks import DetVisualizationHook
from mmdet.registry import HOOKS
from mmdet.structures import DetDataSample
from mmengine import Config
from mmengine.structures import InstanceData
from mmengine.visualization import Visualizer
from PIL import Image

from mmdet_ovext import config_path

NAMES = ('../../cat', 'a/b', 'A:b', '😀' * 9 + '𠮷' * 400)


@pytest.fixture
def show(tmp_path, monkeypatch):
    """Draw samples as ``tools/test.py --show-dir shown`` does, and return the folder."""
    monkeypatch.setattr(Visualizer, 'get_current_instance', lambda: None)  # a Runner makes it

    def run(*samples):
        default = Config.fromfile(config_path('_base_/default_runtime.py')).default_hooks
        hook = HOOKS.build(dict(default.visualization, draw=True, test_out_dir='shown'))
        runner = SimpleNamespace(work_dir=str(tmp_path / 'work'), timestamp='now')
        for index, sample in enumerate(samples):
            hook.after_test_iter(runner, index, {}, [sample])
        return tmp_path / 'work/now/shown'

    return run


def probed(path, shade=0):
    """A grey photo whose first prompt has a box above 0.3, and whose second has one below."""
    path.parent.mkdir(exist_ok=True)
    Image.new('L', (300, 280), shade).save(path)
    prompts = dict(text=NAMES, prompt_cat_ids=(7, 8, 9, 10), prompt_positive=(True, *[False] * 3))
    sample = DetDataSample(metainfo=dict(img_path=str(path), **prompts))
    sample.pred_instances = InstanceData(
        bboxes=torch.tensor([[50.0, 60, 200, 220]] * 2),
        scores=torch.tensor([0.9, 0.2]),
        labels=torch.tensor([0, 1]),
        label_names=list(NAMES[:2]),
    )
    return sample


def test_each_prompt_has_a_picture_with_its_own_boxes_and_a_safe_name(show, tmp_path):
    [folder] = show(probed(tmp_path / 'photo.png')).iterdir()
    assert folder.name.startswith('photo-')
    drawn = {path.name: np.asarray(Image.open(path))[140, 50].max() for path in folder.iterdir()}
    assert drawn.pop('present-7-_cat.jpg') > 128  # on the box's left edge
    assert drawn == {'absent-8-a_b.jpg': 0, 'absent-9-A_b.jpg': 0, f'absent-10-_{"𠮷" * 39}.jpg': 0}
    assert sorted(os.listdir(tmp_path)) == ['photo.png', 'work']


def test_equal_names_in_different_folders_stay_apart(show, tmp_path):
    shown = show(probed(tmp_path / 'a/1.png', shade=40), probed(tmp_path / 'b/1.png', shade=200))
    shades = [Image.open(path).getpixel((0, 0))[0] for path in shown.glob('*/absent-9-*')]
    assert sorted(shades) == [40, 200]


def test_other_data_sets_are_left_to_mmdet(show, monkeypatch):
    seen = []
    monkeypatch.setattr(DetVisualizationHook, 'after_test_iter', lambda *args: seen.extend(args[4]))
    sample = DetDataSample(metainfo=dict(img_path='a.jpg'))
    assert not show(sample).exists() and seen == [sample]


@pytest.mark.parametrize(
    'meta, palette',
    [
        (dict(novel_classes=('bus',)), [(0, 114, 178), (213, 94, 0), (0, 114, 178)]),
        (dict(novel_classes=('bus',), palette='voc'), 'voc'),
        (dict(novel_classes=()), None),
    ],
)
def test_base_classes_are_blue_and_novel_ones_orange(monkeypatch, meta, palette):
    visualizer = SimpleNamespace(dataset_meta=dict(meta, classes=('cat', 'bus', 'dog')))
    monkeypatch.setattr(Visualizer, 'get_current_instance', lambda: visualizer)
    HOOKS.build(dict(type='PromptVisualizationHook')).before_test(None)
    assert visualizer.dataset_meta.get('palette') == palette
