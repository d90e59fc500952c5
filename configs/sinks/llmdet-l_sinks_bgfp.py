# LLMDet-L: Swin-L, a fifth level at stride 4, and larger images.
_base_ = 'llmdet-b_sinks_bgfp.py'

model = dict(
    num_feature_levels=5,
    backbone=dict(embed_dims=192, num_heads=[6, 12, 24, 48], out_indices=(0, 1, 2, 3)),
    neck=dict(in_channels=[192, 384, 768, 1536], num_outs=5),
    encoder=dict(layer_cfg=dict(self_attn_cfg=dict(num_levels=5))),
    decoder=dict(layer_cfg=dict(cross_attn_cfg=dict(num_levels=5))),
)

resize = dict(_base_.resize, scale=(1000, 1560))
test_pipeline = [_base_.load_image, resize, *_base_.test_pipeline[2:]]
val_dataloader = test_dataloader = dict(dataset=dict(pipeline=test_pipeline))
