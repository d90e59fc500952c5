# OV-VOC: PASCAL VOC 2007 in COCO format, with five classes held out.
data_root = __import__('os').environ.get('OVEXT_VOC') or 'data/voc07'
novel_classes = ('bird', 'bus', 'cow', 'motorbike', 'sofa')

resize = dict(type='Resize', scale=(320, 320), keep_ratio=False, backend='pillow')
train_pipeline = [
    dict(type='LoadPicture'),
    dict(type='CheckImageSize'),
    dict(type='LoadAnnotations', with_bbox=True),
    resize,
    dict(type='RandomFlip', prob=0.5),
    dict(type='PackOVInputs'),
]
test_pipeline = [
    dict(type='LoadPicture'),
    resize,
    dict(type='LoadAnnotations', with_bbox=True),
    dict(type='PackOVInputs'),
]

train_dataloader = dict(
    batch_size=4,  # per rank
    num_workers=0,
    sampler=dict(type='DefaultSampler', shuffle=True),
    dataset=dict(
        type='BaseNovelDataset',
        data_root=data_root,
        ann_file='train.json',
        pseudo_file='pseudo.json',
        data_prefix=dict(img='images/'),
        novel_classes=novel_classes,
        filter_cfg=dict(filter_empty_gt=True),
        pipeline=train_pipeline,
    ),
)
val_dataloader = dict(
    batch_size=1,
    num_workers=0,
    sampler=dict(type='DefaultSampler', shuffle=False),
    dataset=dict(
        type='BaseNovelDataset',
        data_root=data_root,
        ann_file='val.json',
        data_prefix=dict(img='images/'),
        novel_classes=novel_classes,
        test_mode=True,
        pipeline=test_pipeline,
    ),
)
test_dataloader = val_dataloader
val_evaluator = dict(type='BaseNovelMetric')
test_evaluator = val_evaluator
