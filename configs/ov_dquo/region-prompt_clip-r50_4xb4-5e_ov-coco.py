# Learns a region prompt from base boxes on CORA's schedule. Its AP is that of naming true boxes.
_base_ = './ov-dquo_clip-r50_8xb4-30e_ov-coco.py'

model = dict(
    _delete_=True,
    type='RegionPromptLearner',
    data_preprocessor=_base_.model.data_preprocessor,
    backbone=_base_.model.backbone,
)

train_dataloader = dict(dataset=dict(pseudo_file=None))
# The true boxes are an input here, so they are loaded before the resize.
test_pipeline = [_base_.test_pipeline[step] for step in (0, 2, 1, 3)]
val_dataloader = test_dataloader = dict(dataset=dict(pipeline=test_pipeline))

train_cfg = dict(max_epochs=5, val_interval=1)
param_scheduler = [dict(type='MultiStepLR', milestones=[4])]
custom_hooks = []  # no EMA
auto_scale_lr = dict(base_batch_size=16)
