# OV-COCO: 48 base and 17 novel classes of COCO 2017, split from the official annotation files.
data_root = __import__('os').environ.get('OVEXT_COCO') or 'data/coco'

# fmt: off
split = dict(
    base_classes=(
        'person', 'bicycle', 'car', 'motorcycle', 'train', 'truck', 'boat', 'bench', 'bird',
        'horse', 'sheep', 'bear', 'zebra', 'giraffe', 'backpack', 'handbag', 'suitcase', 'frisbee',
        'skis', 'kite', 'surfboard', 'bottle', 'fork', 'spoon', 'bowl', 'banana', 'apple',
        'sandwich', 'orange', 'broccoli', 'carrot', 'pizza', 'donut', 'chair', 'bed', 'toilet',
        'tv', 'laptop', 'mouse', 'remote', 'microwave', 'oven', 'toaster', 'refrigerator', 'book',
        'clock', 'vase', 'toothbrush',
    ),
    novel_classes=(
        'airplane', 'bus', 'cat', 'dog', 'cow', 'elephant', 'umbrella', 'tie', 'snowboard',
        'skateboard', 'cup', 'knife', 'cake', 'couch', 'keyboard', 'sink', 'scissors',
    ),
)
# fmt: on

resize = dict(
    type='RandomChoiceResize',
    scales=[(side, 1333) for side in range(480, 801, 32)],
    keep_ratio=True,
    backend='pillow',
)
crop = [
    dict(resize, scales=[(400, 4200), (500, 4200), (600, 4200)]),
    dict(
        type='RandomCrop',
        crop_type='absolute_range',
        crop_size=(384, 600),
        allow_negative_crop=True,
    ),
]
train_pipeline = [
    dict(type='LoadPicture'),
    dict(type='CheckImageSize'),
    dict(type='LoadAnnotations', with_bbox=True),
    dict(type='RandomFlip', prob=0.5),
    dict(type='RandomChoice', transforms=[[resize], [*crop, resize]]),
    dict(type='PackOVInputs'),
]
test_pipeline = [
    dict(type='LoadPicture'),
    dict(type='Resize', scale=(1333, 800), keep_ratio=True, backend='pillow'),
    dict(type='LoadAnnotations', with_bbox=True),
    dict(type='PackOVInputs'),
]

train_dataloader = dict(
    batch_size=4,
    num_workers=2,
    persistent_workers=True,
    sampler=dict(type='DefaultSampler', shuffle=True),
    dataset=dict(
        type='BaseNovelDataset',
        data_root=data_root,
        ann_file='annotations/instances_train2017.json',
        pseudo_file='annotations/OW_COCO_R2.json',  # from OV-DQUO's authors
        data_prefix=dict(img='train2017/'),
        filter_cfg=dict(filter_empty_gt=True),
        pipeline=train_pipeline,
        **split,
    ),
)
val_dataloader = dict(
    batch_size=1,
    num_workers=2,
    persistent_workers=True,
    sampler=dict(type='DefaultSampler', shuffle=False),
    dataset=dict(
        type='BaseNovelDataset',
        data_root=data_root,
        ann_file='annotations/instances_val2017.json',
        data_prefix=dict(img='val2017/'),
        filter_cfg=dict(filter_empty_gt=True),  # the benchmark has only images with its classes
        test_mode=True,
        pipeline=test_pipeline,
        **split,
    ),
)
test_dataloader = val_dataloader
val_evaluator = dict(type='BaseNovelMetric')
test_evaluator = val_evaluator
