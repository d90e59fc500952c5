# OLN on frozen CLIP features, at a size that trains in minutes on a CPU.
_base_ = ['../_base_/datasets/ov-voc.py', '../_base_/default_runtime.py']

width = 96
quality_loss = dict(type='CrossEntropyLoss', use_sigmoid=True)

model = dict(
    type='OLN',
    data_preprocessor=dict(
        type='DetDataPreprocessor',
        mean=[122.7709383, 116.7460125, 104.09373615],  # CLIP's
        std=[68.5005327, 66.6321579, 70.32316305],
        bgr_to_rgb=True,
    ),
    backbone=dict(
        type='CLIPResNetMaps',
        model_name='hf-hub:timm/resnet50_clip.openai',
        out_indices=(2, 3),
        cache_gb=16,
        cache_tests=True,
    ),
    neck=dict(
        type='FPN',
        in_channels=[1024, 2048],
        out_channels=width,
        num_outs=3,
        norm_cfg=dict(type='GN', num_groups=8),
    ),
    rpn_head=dict(
        type='OLNRPNHead',
        in_channels=width,
        feat_channels=width,
        feature_length=8,
        anchor_generator=dict(
            type='AnchorGenerator', scales=[4], ratios=[1], strides=[16, 32, 64], center_offset=0.5
        ),
        bbox_coder=dict(type='TBLRBBoxCoder', normalizer=1.0),
        loss_cls=dict(quality_loss, loss_weight=0.5),
        loss_bbox=dict(type='GIoULoss', loss_weight=2),
    ),
    roi_head=dict(
        type='OLNRoIHead',
        bbox_roi_extractor=dict(
            type='SingleRoIExtractor',
            roi_layer=dict(type='RoIAlign', output_size=7, sampling_ratio=1),
            out_channels=width,
            featmap_strides=[16],
        ),
        bbox_head=dict(
            type='OLNBBoxHead',
            in_channels=width,
            fc_out_channels=192,
            loss_cls=dict(quality_loss, loss_weight=2),
            loss_bbox=dict(type='L1Loss', loss_weight=0.25),
        ),
    ),
    train_cfg=dict(
        rpn=dict(
            assigner=dict(type='MaxIoUAssigner', pos_iou_thr=0.3, neg_iou_thr=0.1, min_pos_iou=0.1),
            sampler=dict(
                type='RandomSampler',
                num=64,
                pos_fraction=1,
                neg_pos_ub=0,
                add_gt_as_proposals=False,
            ),
            centerness_assigner=dict(
                type='MaxIoUAssigner', pos_iou_thr=0.1, neg_iou_thr=0.1, min_pos_iou=0.05
            ),
            centerness_sampler=dict(
                type='RandomSampler', num=192, pos_fraction=0.75, add_gt_as_proposals=False
            ),
            unknown_power=2,
        ),
        rpn_proposal=dict(
            nms_pre=60, max_per_img=80, nms=dict(type='nms', iou_threshold=0.9), min_bbox_size=2
        ),
        rcnn=dict(
            assigner=dict(
                type='MaxIoUAssigner', pos_iou_thr=0.3, neg_iou_thr=0.3, match_low_quality=False
            ),
            sampler=dict(
                type='RandomSampler', num=24, pos_fraction=1, neg_pos_ub=0, add_gt_as_proposals=True
            ),
            unknown_power=2,
        ),
    ),
    test_cfg=dict(
        rpn=dict(
            nms_pre=150, max_per_img=60, nms=dict(type='nms', iou_threshold=0.7), min_bbox_size=2
        ),
        rcnn=dict(passes=1, nms_iou_thr=0.7, max_per_img=60),
    ),
)

train_dataloader = dict(dataset=dict(pseudo_file=None))
val_evaluator = test_evaluator = dict(type='ProposalRecallMetric')
optim_wrapper = dict(type='OptimWrapper', optimizer=dict(type='AdamW', lr=1e-3, weight_decay=0.05))
param_scheduler = [
    dict(type='WarmupLR', start_factor=0.04, steps=50, by_epoch=False),
    dict(type='CosineAnnealingLR', eta_min=1e-5, by_epoch=False),  # ends with the last epoch
]
train_cfg = dict(type='EpochBasedTrainLoop', max_epochs=2, val_interval=2)
val_cfg = dict(type='ValLoop')
test_cfg = dict(type='TestLoop')
default_hooks = dict(checkpoint=dict(max_keep_ckpts=1))
randomness = dict(seed=0)

# For `ovext pseudo-label`.
pseudo_labels = dict(
    filter=dict(
        min_area=0.01,
        max_area=0.98,
        max_aspect=4,
        max_known_iou=0.3,  # more is a loose box around a labelled object
        max_inside_known=0.5,  # more is mostly that object
        known_iou_power=0.5,
        nms_iou=0.4,
        max_per_image=3,
    ),
    boxes_per_image=0.5,  # on average: the best of the whole data set are kept
    seeds_per_image=3,
    estimator=dict(rank=64, centre=0.5, num_images=3000),
    later_rounds=dict(),  # overrides for rounds that go on from the weights of the last
)
