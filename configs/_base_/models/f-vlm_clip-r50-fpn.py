# F-VLM: mmdet's Faster R-CNN R50-FPN on a frozen CLIP RN50. A config adds `model.base_classes`.
_base_ = ['../bootstrap.py', 'mmdet::_base_/models/faster-rcnn_r50_fpn.py']

model = dict(
    type='FVLM',
    data_preprocessor=dict(
        mean=[122.7709383, 116.7460125, 104.09373615],  # CLIP's
        std=[68.5005327, 66.6321579, 70.32316305],
    ),
    backbone=dict(
        _delete_=True,
        type='CLIPResNet',
        model_name='hf-hub:timm/resnet50_clip.openai',
        out_indices=(0, 1, 2, 3),
        templates='imagenet',
    ),
    neck=dict(norm_cfg=dict(type='GN', num_groups=32)),
    rpn_head=dict(type='WildcardRPNHead', num_convs=2),
    roi_head=dict(
        type='FVLMRoIHead',
        bbox_head=dict(
            _delete_=True,
            type='FVLMBBoxHead',
            embed_dims=1024,
            num_shared_convs=4,
            num_shared_fcs=2,
            norm_cfg=dict(type='GN', num_groups=32),
            loss_bbox=dict(type='L1Loss'),
        ),
    ),
    test_cfg=dict(rcnn=dict(score_thr=0.001)),
)
