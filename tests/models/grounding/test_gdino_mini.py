"""The shipped, trained gdino-mini on real photos."""

import numpy as np
import pytest
import skimage.data
import torch
from mmdet.registry import DATASETS
from mmengine import Config
from mmengine.registry import init_default_scope
from mmengine.runner import Runner
from torchvision.ops import box_iou

from mmdet_ovext import OVInferencer, config_path
from mmdet_ovext.paths import resource_path

CAT = skimage.data.chelsea()[..., ::-1].copy()
NOVEL = ('bird', 'bus', 'cow', 'motorbike', 'sofa')


@pytest.fixture(scope='module')
def mini():
    return OVInferencer('gdino-mini', device='cpu')


def best_scores(sample):
    found = sample.pred_instances
    return [
        max(found.scores[found.labels == i].tolist(), default=0) for i in range(len(sample.text))
    ]


def test_sinks_remove_the_tractor_and_keep_the_cat(mini):
    variants = [None, mini.settings['sinks']]
    without, with_sinks = mini.compare_sinks(CAT, ('cat', 'tractor'), variants, per_class=True)
    assert min(best_scores(without)) > 0.3
    cat, tractor = best_scores(with_sinks)
    assert cat > mini.score_thr > tractor
    whole = torch.tensor([[0.0, 0, 451, 300]])
    assert box_iou(with_sinks.pred_instances.bboxes[:1], whole) > 0.6


def test_the_weights_hold_neither_clip_nor_bert(mini):
    assert resource_path('weights/gdino-mini.safetensors').stat().st_size < 15e6
    assert [key for key in mini.model.state_dict() if key.startswith('language_model')] == [
        'language_model.language_backbone.body.frozen_signature'
    ]


@pytest.fixture
def config(shared, monkeypatch):
    monkeypatch.setenv('OVEXT_VOC', str(shared / 'voc07'))
    init_default_scope('mmdet')
    return Config.fromfile(config_path('sinks/gdino-mini_clip-r50_ov-voc.py'))


def test_training_sees_no_novel_name_and_always_a_present_class(config):
    np.random.seed(0)
    dataset = DATASETS.build(config.train_dataloader.dataset)
    for index in range(40):
        sample = dataset[index]['data_samples']
        assert len(sample.gt_instances) and sample.gt_instances.labels.max() < len(sample.text)
        assert not any(novel in name for novel in NOVEL for name in sample.text)


def test_a_few_steps_lower_the_loss(config, tmp_path):
    config.merge_from_dict(
        {
            'work_dir': str(tmp_path),
            'train_dataloader.dataset.indices': 2,
            'train_cfg.max_epochs': 16,
            'param_scheduler': [],
            'default_hooks.checkpoint': None,
            **dict.fromkeys(('val_cfg', 'val_dataloader', 'val_evaluator')),
        }
    )
    runner = Runner.from_cfg(config)
    runner.train()
    losses = runner.message_hub.get_scalar('train/loss').data[0]
    assert len(losses) == 16
    assert np.mean(losses[-4:]) < 0.85 * np.mean(losses[:4])
