# OV-DQUO on CLIP RN50, at the size of the paper.
model = dict(
    type='OVDQUO',
    num_queries=1000,
    anchor_sizes=(0.05, 0.1, 0.2),
    data_preprocessor=dict(
        type='DetDataPreprocessor',
        mean=[122.7709383, 116.7460125, 104.09373615],  # CLIP's
        std=[68.5005327, 66.6321579, 70.32316305],
        bgr_to_rgb=True,
    ),
    backbone=dict(
        type='CLIPResNet',
        model_name='hf-hub:timm/resnet50_clip.openai',
        out_indices=(1, 2),
        templates='imagenet',
    ),
    neck=dict(
        type='ChannelMapper',
        in_channels=[512, 1024],
        out_channels=256,
        num_outs=3,
        kernel_size=1,
        bias=True,
        norm_cfg=dict(type='GN', num_groups=32),
        act_cfg=None,
    ),
    positional_encoding=dict(num_feats=128, normalize=True, offset=0.0, temperature=20),
    encoder=dict(
        num_layers=6,
        layer_cfg=dict(
            self_attn_cfg=dict(embed_dims=256, num_levels=3, dropout=0.0),
            ffn_cfg=dict(embed_dims=256, feedforward_channels=2048, ffn_drop=0.0),
        ),
    ),
    decoder=dict(
        num_layers=6,
        return_intermediate=True,
        post_norm_cfg=None,
        layer_cfg=dict(
            self_attn_cfg=dict(embed_dims=256, num_heads=8, dropout=0.0),
            cross_attn_cfg=dict(embed_dims=256, num_levels=3, dropout=0.0),
            ffn_cfg=dict(embed_dims=256, feedforward_channels=2048, ffn_drop=0.0),
        ),
    ),
    roqis=dict(type='RoQIsSelector', num_candidates=3000, alpha=0.45),
    denoising=dict(type='DenoisingTextQueryGenerator', num_classes=48, num_positives=100),
    bbox_head=dict(type='WildcardMatchingHead', embed_dims=256, score_from='fine', none_rank=5),
    train_cfg=dict(assigner=dict(type='ConditionalAssigner')),
    test_cfg=dict(score_thr=0.001, nms_iou_thr=0.5, max_per_img=100, clip_boxes=True),
)
