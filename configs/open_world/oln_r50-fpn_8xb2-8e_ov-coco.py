# OLN as its authors train it, with the filters of MEPU. It starts from torchvision's ResNet-50,
# or from SoCo's ResNet-50 and FPN with `model.soco_weights`.
_base_ = ['../_base_/datasets/ov-coco.py', '../_base_/default_runtime.py']

norm_cfg = dict(type='SyncBN')  # as in SoCo, whose FPN has it too
sampler = dict(type='RandomSampler', num=256, add_gt_as_proposals=False)
proposals = dict(
    nms_pre=2000,
    max_per_img=2000,
    nms=dict(type='nms', iou_threshold=0.7),  # MEPU's; OLN has none
    min_bbox_size=0,
)

model = dict(
    type='OLN',
    soco_weights=None,
    data_preprocessor=dict(
        type='DetDataPreprocessor',
        mean=[123.675, 116.28, 103.53],  # ImageNet's
        std=[58.395, 57.12, 57.375],
        bgr_to_rgb=True,
        pad_size_divisor=32,
    ),
    backbone=dict(
        type='ResNet',
        depth=50,
        frozen_stages=1,
        norm_eval=True,
        init_cfg=dict(type='Pretrained', checkpoint='torchvision://resnet50'),
    ),
    neck=dict(
        type='FPN',
        in_channels=[256, 512, 1024, 2048],
        out_channels=256,
        num_outs=5,
        norm_cfg=norm_cfg,
    ),
    rpn_head=dict(
        type='OLNRPNHead',
        in_channels=256,
        anchor_generator=dict(
            type='AnchorGenerator', scales=[8], ratios=[1], strides=[4, 8, 16, 32, 64]
        ),
        bbox_coder=dict(type='TBLRBBoxCoder', normalizer=1.0),
        loss_cls=dict(type='SigmoidL1Loss', use_sigmoid=True),
        loss_bbox=dict(type='IoULoss', mode='linear', loss_weight=10),
    ),
    roi_head=dict(
        type='OLNRoIHead',
        bbox_roi_extractor=dict(
            type='SingleRoIExtractor',
            roi_layer=dict(type='RoIAlign', output_size=7, sampling_ratio=0),
            out_channels=256,
            featmap_strides=[4, 8, 16, 32],
        ),
        bbox_head=dict(
            type='OLNBBoxHead',
            loss_cls=dict(type='SigmoidL1Loss'),
            loss_bbox=dict(type='L1Loss'),
        ),
    ),
    train_cfg=dict(
        rpn=dict(
            assigner=dict(type='MaxIoUAssigner', pos_iou_thr=0.7, neg_iou_thr=0.3, min_pos_iou=0.3),
            sampler=dict(sampler, pos_fraction=0.5),
            centerness_assigner=dict(
                type='MaxIoUAssigner', pos_iou_thr=0.3, neg_iou_thr=0.1, min_pos_iou=0.3
            ),
            centerness_sampler=dict(sampler, pos_fraction=1),  # negatives only fill a shortfall
            unknown_power=4,
        ),
        rpn_proposal=proposals,
        rcnn=dict(
            assigner=dict(
                type='MaxIoUAssigner', pos_iou_thr=0.5, neg_iou_thr=0.5, match_low_quality=False
            ),
            sampler=dict(sampler, num=512, pos_fraction=0.25, add_gt_as_proposals=True),
            unknown_power=4,
        ),
    ),
    test_cfg=dict(rpn=proposals, rcnn=dict(passes=1, nms_iou_thr=0.7, max_per_img=1500)),
)

train_pipeline = [
    dict(type='LoadPicture'),
    dict(type='CheckImageSize'),
    dict(type='LoadAnnotations', with_bbox=True),
    dict(type='Resize', scale=(1333, 800), keep_ratio=True, backend='pillow'),
    dict(type='RandomFlip', prob=0.5),
    dict(type='PackOVInputs'),
]
train_dataloader = dict(batch_size=2, dataset=dict(pseudo_file=None, pipeline=train_pipeline))
val_evaluator = test_evaluator = dict(type='ProposalRecallMetric', top=(10, 100, 300))

optim_wrapper = dict(
    type='OptimWrapper', optimizer=dict(type='SGD', lr=0.02, momentum=0.9, weight_decay=1e-4)
)
warm_up = dict(type='WarmupLR', start_factor=0.001, steps=500, by_epoch=False)
param_scheduler = [warm_up, dict(type='MultiStepLR', milestones=[6, 7])]
train_cfg = dict(type='EpochBasedTrainLoop', max_epochs=8, val_interval=8)
val_cfg = dict(type='ValLoop')
test_cfg = dict(type='TestLoop')
default_hooks = dict(checkpoint=dict(max_keep_ckpts=1))
auto_scale_lr = dict(enable=True, base_batch_size=16)  # `ovext pseudo-label` trains on one device
randomness = dict(seed=0)

# For `ovext pseudo-label`.
pseudo_labels = dict(
    filter=dict(
        min_area=0.0065,  # 2,000 pixels of a 640 x 480 photo
        max_area=0.98,
        max_aspect=4,
        max_known_iou=0.3,
        max_inside_known=1,
        known_iou_power=0,
        nms_iou=0.3,
        max_per_image=10,
    ),
    boxes_per_image=3,  # the best 30% of ten
    seeds_per_image=5,
    estimator=dict(rank=64, centre=0.5, num_images=3000),
    later_rounds=dict(
        optim_wrapper=dict(optimizer=dict(lr=0.002)),
        param_scheduler=[warm_up, dict(type='MultiStepLR', milestones=[2])],
        train_cfg=dict(max_epochs=3),
    ),
)
