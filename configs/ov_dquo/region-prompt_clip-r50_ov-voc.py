# Learns a region prompt from base boxes. Its AP is that of naming the true boxes.
_base_ = './ov-dquo-mini_clip-r50_ov-voc.py'

model = dict(
    _delete_=True,
    type='RegionPromptLearner',
    data_preprocessor=_base_.model.data_preprocessor,
    backbone=_base_.model.backbone,
)

train_dataloader = dict(dataset=dict(pseudo_file=None))
# The true boxes are an input here, so they are loaded before the resize.
test_pipeline = [step for step in _base_.train_pipeline if step['type'] != 'RandomFlip']
val_dataloader = test_dataloader = dict(dataset=dict(pipeline=test_pipeline))

optim_wrapper = dict(_delete_=True, optimizer=dict(type='AdamW', lr=2e-2, weight_decay=0.0))
train_cfg = dict(max_epochs=1)
