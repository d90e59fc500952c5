# The paper's OV-LVIS recipe on EVA02-CLIP ViT-L/14.
_base_ = [
    '../_base_/models/ov-dquo_eva02-l14.py',
    '../_base_/datasets/ov-lvis.py',
    '../_base_/schedules/ov-dquo_30e.py',
    '../_base_/default_runtime.py',
]

# A closed benchmark, scored as the release scores it.
model = dict(
    sort_queries=True,
    bbox_head=dict(none_rank=None),
    train_cfg=dict(num_sampled_classes=100),
    test_cfg=dict(clip_boxes=False, max_per_img=300),
)

optim_wrapper = dict(paramwise_cfg=dict(custom_keys={'neck.upsample': dict(lr_mult=0.1)}))
train_cfg = dict(max_epochs=35)

resize = dict(_base_.resize, scale=(896, 896))
train_pipeline = [resize if step == _base_.resize else step for step in _base_.train_pipeline]
test_pipeline = [resize if step == _base_.resize else step for step in _base_.test_pipeline]
train_dataloader = dict(dataset=dict(pipeline=train_pipeline))
val_dataloader = test_dataloader = dict(dataset=dict(pipeline=test_pipeline))
