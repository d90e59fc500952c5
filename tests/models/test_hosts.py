"""A component in a detector that it does not fit says where it belongs."""

import copy

import mmdet
import pytest
import torch
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine import Config, init_default_scope
from mmengine.structures import InstanceData

from mmdet_ovext import config_path
from mmdet_ovext.datasets.transforms import SinkPromptTransform

RESNET = dict(_delete_=True, type='ResNet', depth=18, base_channels=4, stem_channels=4)
ASSIGNER = dict(_delete_=True, type='ConditionalAssigner')
DINO_HEAD = dict(_delete_=True, type='DINOHead', num_classes=1, loss_cls=dict(type='FocalLoss'))
HEAD = dict(type='WildcardMatchingHead')


def build(path, **changes):
    init_default_scope('mmdet')
    config = Config(dict(model=Config.fromfile(path).model))
    config.merge_from_dict(dict(model=copy.deepcopy(changes)))  # it pops `_delete_`
    return MODELS.build(config.model)


def stock(name, **changes):
    return build(f'{mmdet.__path__[0]}/.mim/configs/{name}', **changes)


def dino(**changes):
    small = dict(backbone=dict(RESNET, out_indices=(1, 2, 3)), neck=dict(in_channels=[8, 16, 32]))
    small.update(num_queries=10, encoder=dict(num_layers=1), decoder=dict(num_layers=1))
    return stock('dino/dino-4scale_r50_8xb2-12e_coco.py', **small, **changes)


def faster_rcnn(**changes):
    small = dict(backbone=RESNET, neck=dict(in_channels=[4, 8, 16, 32]))
    small.update(roi_head=dict(bbox_head=dict(fc_out_channels=8)))
    return stock('_base_/models/faster-rcnn_r50_fpn.py', **{**small, **changes})


def run(model, mode, transform=lambda packed: packed):
    sample = DetDataSample(metainfo=dict(img_shape=(64, 64), scale_factor=(1, 1)))
    sample.gt_instances = InstanceData(
        bboxes=torch.tensor([[8.0, 8, 40, 40]]), labels=torch.tensor([0])
    )
    sample = transform(dict(data_samples=sample))['data_samples']
    data = model.data_preprocessor(dict(inputs=[torch.zeros(3, 64, 64)], data_samples=[sample]))
    return model.train(mode == 'loss')(**data, mode=mode)


@pytest.mark.parametrize('head', [HEAD, dict(HEAD, _delete_=True)])
def test_the_head_in_dino_is_refused_when_built(head):
    with pytest.raises(ValueError, match=r'WildcardMatchingHead .* belongs? in OVDQUO'):
        dino(bbox_head=head)


@pytest.mark.parametrize('mode', ['loss', 'predict'])
def test_the_head_and_its_assigner_in_dino(mode):
    model = dino(bbox_head=dict(HEAD, _delete_=True), train_cfg=dict(assigner=ASSIGNER))
    with pytest.raises(ValueError, match=r'WildcardMatchingHead .* belongs in OVDQUO'):
        run(model, mode)


def test_the_assigner_in_dino_and_in_an_anchor_head():
    for model in (
        dino(train_cfg=dict(assigner=ASSIGNER)),
        faster_rcnn(train_cfg=dict(rpn=dict(assigner=ASSIGNER))),
    ):
        with pytest.raises(ValueError, match=r'ConditionalAssigner .* belongs in OVDQUO'):
            run(model, 'loss')


def test_clip_in_faster_rcnn(tiny_clip, tiny_vit):
    for backbone in (
        dict(type='CLIPResNet', model_name=tiny_clip),
        dict(type='CLIPViT', model_name=tiny_vit, image_size=64, out_indices=(0,)),
    ):
        with pytest.raises(ValueError, match=rf'{backbone["type"]} .* take CLIPResNetMaps'):
            run(faster_rcnn(backbone=dict(backbone, _delete_=True)), 'predict')


def test_sinks_in_a_stock_detector():
    with pytest.raises(ValueError, match='SinkGroundingDINO'):
        run(dino(test_cfg=dict(max_per_img=5)), 'predict', SinkPromptTransform())


@pytest.mark.parametrize(
    ('changes', 'message'),
    [
        (dict(backbone=RESNET), 'ResNet belongs in mmdet'),
        (dict(backbone=dict(type='CLIPResNetMaps')), 'CLIPResNetMaps belongs in mmdet'),
        (dict(bbox_head=DINO_HEAD), 'DINOHead belongs'),
        (
            dict(
                train_cfg=dict(
                    assigner=dict(type='HungarianAssigner', match_costs=[dict(type='IoUCost')])
                )
            ),
            'needs a ConditionalAssigner',
        ),
    ],
)
def test_mmdets_parts_in_ov_dquo(tiny_clip, changes, message):
    backbone = changes.get('backbone', {})
    backbone = backbone if backbone is RESNET else dict(backbone, model_name=tiny_clip)
    with pytest.raises(ValueError, match=message):
        build(
            config_path('ov_dquo/ov-dquo-mini_clip-r50_ov-voc.py'),
            **{**changes, 'backbone': backbone},
        )
