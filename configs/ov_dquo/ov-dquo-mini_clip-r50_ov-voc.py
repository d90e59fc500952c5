# The full-size model's classes, at a size that trains on two CPU cores.
_base_ = [
    '../_base_/models/ov-dquo_clip-r50.py',
    '../_base_/datasets/ov-voc.py',
    '../_base_/schedules/mini.py',
    '../_base_/default_runtime.py',
]

max_epochs = 5
width = 128
smallest_object = 0.2  # two cells of the coarser feature map

attention = dict(embed_dims=width, num_heads=4, num_levels=2)
ffn = dict(embed_dims=width, feedforward_channels=512)
model = dict(
    num_queries=100,
    anchor_sizes=(0.2, 0.5),
    # The photos and their mirror images are all that CLIP ever sees, so its maps are kept.
    backbone=dict(out_indices=(2, 3), templates='simple', learn_prompt=True, cache_gb=16),
    neck=dict(in_channels=[1024, 2048], out_channels=width, num_outs=2),
    positional_encoding=dict(num_feats=width // 2),
    encoder=dict(num_layers=2, layer_cfg=dict(self_attn_cfg=attention, ffn_cfg=ffn)),
    decoder=dict(
        num_layers=3,
        layer_cfg=dict(
            self_attn_cfg=dict(embed_dims=width, num_heads=4),
            cross_attn_cfg=attention,
            ffn_cfg=ffn,
        ),
    ),
    roqis=dict(num_candidates=130),
    denoising=dict(num_classes=15, num_positives=12),
    bbox_head=dict(embed_dims=width, encoder_repeats=4, match_power=1.5, score_from='coarse'),
    test_cfg=dict(score_thr=0.0, mirror=True, vote_iou_thr=0.6),
)

optim_wrapper = dict(
    paramwise_cfg=dict(custom_keys=dict(region_prompt=dict(muon=False, lr_mult=5, decay_mult=0)))
)
train_cfg = dict(max_epochs=max_epochs, val_interval=max_epochs)
default_hooks = dict(checkpoint=dict(max_keep_ckpts=2))
