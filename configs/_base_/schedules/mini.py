# The schedule of the mini models.
optim_wrapper = dict(
    type='OptimWrapper',
    optimizer=dict(type='MuonAdamW', lr=1e-3, weight_decay=0.05),
    paramwise_cfg=dict(custom_keys=dict(embedding=dict(muon=False))),
    clip_grad=dict(max_norm=0.1),
)
param_scheduler = [
    dict(type='WarmupLR', start_factor=0.04, steps=50, by_epoch=False),
    dict(type='CosineAnnealingLR', eta_min=1e-6, by_epoch=False),  # ends with the last epoch
]
train_cfg = dict(type='EpochBasedTrainLoop')
val_cfg = dict(type='ValLoop')
test_cfg = dict(type='TestLoop')
auto_scale_lr = dict(enable=False, base_batch_size=8)
randomness = dict(seed=0)
