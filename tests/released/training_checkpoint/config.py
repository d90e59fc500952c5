# A user's config for release 0.3.0: a region prompt for a tiny CLIP, with EMA, in three epochs.
_base_ = [__import__('mmdet_ovext').config_path('_base_/default_runtime.py')]

model = dict(
    type='RegionPromptLearner',
    data_preprocessor=dict(type='DetDataPreprocessor', mean=[128] * 3, std=[64] * 3),
    backbone=dict(type='CLIPResNet', model_name='local-dir:clip', templates='a {}.'),
)
steps = ('LoadImageFromFile', 'LoadAnnotations')
pipeline = [*(dict(type=step) for step in steps), dict(type='Resize', scale=(64, 64))]
train_dataloader = dict(
    batch_size=2,
    sampler=dict(type='DefaultSampler'),
    dataset=dict(
        type='BaseNovelDataset',
        ann_file='boxes.json',
        data_prefix=dict(img=''),
        pipeline=[*pipeline, dict(type='PackOVInputs')],
    ),
)
train_cfg = dict(type='EpochBasedTrainLoop', max_epochs=3)
optim_wrapper = dict(
    optimizer=dict(type='MuonAdamW', lr=0.01),
    paramwise_cfg=dict(custom_keys=dict(region_prompt=dict(lr_mult=5))),
)
param_scheduler = [
    dict(type='LinearLR', start_factor=0.1, end=4, by_epoch=False),
    dict(type='CosineAnnealingLR', eta_min=1e-6, by_epoch=False),
]
custom_hooks = [dict(type='EMAHook', ema_type='ScaledEMA')]
randomness = dict(seed=0)
