# OV-LVIS: LVIS v1 with its 337 rare classes as novel, split from the official annotation files.
# LVIS's photos are COCO's, and each of its sets draws on both train2017/ and val2017/.
data_root = __import__('os').environ.get('OVEXT_LVIS') or 'data/lvis_v1'

data = dict(
    type='BaseNovelDataset',
    data_root=data_root,
    data_prefix=dict(img=''),
    novel_where=dict(frequency='r'),
)

resize = dict(type='Resize', scale=(1024, 1024), keep_ratio=True, backend='pillow')
crop = [
    dict(
        type='RandomChoiceResize',
        scales=[(400, 4200), (500, 4200), (600, 4200)],
        keep_ratio=True,
        backend='pillow',
    ),
    # A crop with no box is replaced by another image.
    dict(type='RandomCrop', crop_type='absolute_range', crop_size=(384, 600)),
]
train_pipeline = [
    dict(type='LoadPicture'),
    dict(type='CheckImageSize'),
    dict(type='LoadAnnotations', with_bbox=True),
    dict(type='RandomFlip', prob=0.5),
    dict(type='RandomApply', transforms=crop, prob=0.5),
    resize,
    dict(type='PackOVInputs'),
]
test_pipeline = [
    dict(type='LoadPicture'),
    resize,
    dict(type='LoadAnnotations', with_bbox=True),
    dict(type='PackOVInputs'),
]

train_dataloader = dict(
    batch_size=4,
    num_workers=2,
    persistent_workers=True,
    sampler=dict(type='RepeatFactorSampler', threshold=0.001),  # the release's is in effect 1
    dataset=dict(
        data,
        ann_file='annotations/lvis_v1_train.json',
        pseudo_file='annotations/OW_LVIS_R3.json',  # from OV-DQUO's authors
        filter_cfg=dict(filter_empty_gt=True),
        pipeline=train_pipeline,
    ),
)
val_dataloader = dict(
    batch_size=1,
    num_workers=2,
    persistent_workers=True,
    sampler=dict(type='DefaultSampler', shuffle=False),
    dataset=dict(
        data, ann_file='annotations/lvis_v1_val.json', test_mode=True, pipeline=test_pipeline
    ),
)
test_dataloader = val_dataloader
val_evaluator = dict(type='BaseNovelMetric')
test_evaluator = val_evaluator
