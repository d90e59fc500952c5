# The release's schedule: a constant learning rate, and the eps that it uses along with --amp.
optim_wrapper = dict(
    type='OptimWrapper',
    optimizer=dict(type='AdamW', lr=1e-4, weight_decay=1e-4, eps=1e-6),
    clip_grad=dict(max_norm=0.1),
)
train_cfg = dict(type='EpochBasedTrainLoop', max_epochs=30, val_interval=5)
val_cfg = dict(type='ValLoop')
test_cfg = dict(type='TestLoop')

custom_hooks = [dict(type='EMAHook', ema_type='ScaledEMA')]
auto_scale_lr = dict(enable=False, base_batch_size=32)
randomness = dict(seed=42)
