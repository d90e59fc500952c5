# The paper's OV-COCO recipe on plain CLIP RN50, without CORA's region prompt.
_base_ = [
    '../_base_/models/ov-dquo_clip-r50.py',
    '../_base_/datasets/ov-coco.py',
    '../_base_/default_runtime.py',
]

# A closed benchmark, scored as the release scores it.
model = dict(sort_queries=True, bbox_head=dict(none_rank=None), test_cfg=dict(clip_boxes=False))

optim_wrapper = dict(
    type='OptimWrapper',
    optimizer=dict(type='AdamW', lr=1e-4, weight_decay=1e-4),
    clip_grad=dict(max_norm=0.1),
)
train_cfg = dict(type='EpochBasedTrainLoop', max_epochs=30, val_interval=5)
val_cfg = dict(type='ValLoop')
test_cfg = dict(type='TestLoop')

# The release's momentum suits its 101,000 steps. The ramp makes shorter schedules work too.
custom_hooks = [dict(type='EMAHook', ema_type='ExpMomentumEMA', momentum=4e-5, gamma=2000)]
auto_scale_lr = dict(enable=False, base_batch_size=32)
randomness = dict(seed=42)
