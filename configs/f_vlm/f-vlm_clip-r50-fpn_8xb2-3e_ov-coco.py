# The F-VLM baseline of OV-DQUO's Table 2b, whose schedule the paper does not give.
_base_ = [
    '../_base_/models/f-vlm_clip-r50-fpn.py',
    '../_base_/datasets/ov-coco.py',
    '../_base_/default_runtime.py',
]

model = dict(base_classes=_base_.split['base_classes'])
train_dataloader = dict(batch_size=2, dataset=dict(pseudo_file=None))

optim_wrapper = dict(type='OptimWrapper', optimizer=dict(type='AdamW', lr=1e-4, weight_decay=0.1))
param_scheduler = [
    dict(type='WarmupLR', start_factor=0.001, steps=250, by_epoch=False),
    dict(type='CosineAnnealingLR', eta_min=1e-6, by_epoch=False),  # ends with the last epoch
]
train_cfg = dict(type='EpochBasedTrainLoop', max_epochs=3, val_interval=3)
val_cfg = dict(type='ValLoop')
test_cfg = dict(type='TestLoop')
auto_scale_lr = dict(enable=False, base_batch_size=16)
randomness = dict(seed=0)
