import pickle

import numpy as np
import pytest
import torch
from mmdet.datasets.transforms import PackDetInputs
from mmdet.registry import MODELS, TRANSFORMS
from mmengine import Config
from mmengine.dataset import pseudo_collate
from mmengine.hub import get_config
from mmengine.registry import init_default_scope
from mmengine.structures import InstanceData

from mmdet_ovext.paths import config_path


def transform(**settings):
    return TRANSFORMS.build(dict(type='SinkPromptTransform', **settings))


def unpacked():
    return dict(
        img=np.zeros((64, 64, 3), np.uint8),
        img_shape=(64, 64),
        ori_shape=(64, 64),
        scale_factor=(1.0, 1.0),
        gt_bboxes_labels=np.array([3]),
    )


def test_settings_need_no_meta_key_and_the_rest_is_kept():
    packed = PackDetInputs(meta_keys=('img_shape',))(unpacked())
    results = transform(init='random', seed=5)(packed)
    assert results['data_samples'].metainfo == dict(
        img_shape=(64, 64), sinks=dict(num_sinks=24, init='random', discard='argmax', seed=5)
    )
    assert results['data_samples'].gt_instances.labels.tolist() == [3]
    assert results['inputs'] is packed['inputs']
    assert 'sinks' not in packed['data_samples']


def test_sample_takes_predictions_only_once_the_sinks_are_answered():
    sample = transform()(PackDetInputs()(unpacked()))['data_samples']
    sample = pickle.loads(pickle.dumps(sample)).to('cpu')  # as from a loader's worker
    with pytest.raises(ValueError, match='ignores attention sinks'):
        sample.pred_instances = InstanceData()
    sample.set_metainfo(dict(answered_with_sinks=True))
    sample.pred_instances = InstanceData(scores=torch.ones(1))
    assert sample.clone().cpu().to_dict()['pred_instances']['scores'].tolist() == [1]


@torch.no_grad()
def test_closed_set_detector_is_an_error_unless_there_are_no_sinks():
    init_default_scope('mmdet')
    model = MODELS.build(get_config('mmdet::retinanet/retinanet_r18_fpn_1x_coco.py').model).eval()
    batches = [
        pseudo_collate([transform(num_sinks=n)(PackDetInputs()(unpacked()))]) for n in (0, 1)
    ]
    assert 'pred_instances' in model.test_step(batches[0])[0]
    with pytest.raises(ValueError, match='SinkPromptTransform, but this detector ignores'):
        model.test_step(batches[1])


@torch.no_grad()
def test_ov_dquo_is_an_error():
    init_default_scope('mmdet')
    config = Config.fromfile(config_path('ov_dquo/ov-dquo-mini_clip-r50_bgfp-voc.py'))
    model = MODELS.build(config.model).eval()
    model.init_weights()
    results = dict(unpacked(), img=np.zeros((320, 320, 3), np.uint8), img_shape=(320, 320))
    pack = PackDetInputs(meta_keys=('img_shape', 'ori_shape', 'scale_factor', 'text'))
    with pytest.raises(ValueError, match='SinkPromptTransform, but this detector ignores'):
        model.test_step(pseudo_collate([transform()(pack(dict(results, text=('cat',))))]))


def test_wrong_place_in_the_pipeline():
    with pytest.raises(ValueError, match='must come after PackDetInputs'):
        transform()(unpacked())


@pytest.mark.parametrize(
    ('key', 'value'),
    [
        ('num_sinks', -1),
        ('num_sinks', 2.5),
        ('num_sinks', True),
        ('seed', None),
        ('init', 'zeros'),
        ('discard', 'all'),
    ],
)
def test_bad_setting_is_named(key, value):
    with pytest.raises(ValueError, match=f'{key} must be.*got {value!r}'):
        transform(**{key: value})
