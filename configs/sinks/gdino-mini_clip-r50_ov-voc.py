# Grounding DINO at a size that trains on two CPU cores, over frozen CLIP RN50 and frozen BERT.
# It sees only the base classes, in prompts that always hold a class that is present.
_base_ = [
    '../_base_/datasets/ov-voc.py',
    '../_base_/schedules/mini.py',
    '../_base_/default_runtime.py',
]

max_epochs = 10
width = 128

attention = dict(embed_dims=width, num_heads=4)
deformable = dict(attention, num_levels=2, dropout=0.0)
ffn = dict(embed_dims=width, feedforward_channels=384)
open_vocabulary = False  # it knows only the names that it was trained on, and says so

model = dict(
    type='SinkGroundingDINO',
    num_queries=50,
    num_feature_levels=2,
    with_box_refine=True,
    as_two_stage=True,
    data_preprocessor=dict(
        type='DetDataPreprocessor',
        mean=[122.7709383, 116.7460125, 104.09373615],  # CLIP's
        std=[68.5005327, 66.6321579, 70.32316305],
        bgr_to_rgb=True,
    ),
    language_model=dict(
        type='FrozenBert',
        name='google-bert/bert-base-uncased',
        pad_to_max=False,
        use_sub_sentence_represent=True,
        special_tokens_list=['[CLS]', '[SEP]', '.', '?'],
    ),
    # The photos and their mirror images are all that CLIP sees in training, so its maps are kept.
    backbone=dict(
        type='CLIPResNetMaps',
        model_name='hf-hub:timm/resnet50_clip.openai',
        out_indices=(2, 3),
        cache_gb=16,
        pin_clip=True,
    ),
    neck=dict(
        type='ChannelMapper',
        in_channels=[1024, 2048],
        out_channels=width,
        kernel_size=1,
        bias=True,
        norm_cfg=dict(type='GN', num_groups=32),
        act_cfg=None,
    ),
    positional_encoding=dict(num_feats=width // 2, normalize=True, offset=0.0, temperature=20),
    encoder=dict(
        num_layers=2,
        layer_cfg=dict(self_attn_cfg=deformable, ffn_cfg=ffn),
        text_layer_cfg=dict(self_attn_cfg=attention, ffn_cfg=ffn),
        # At the usual 1e-4, the fusion layers would barely open in so short a schedule.
        fusion_layer_cfg=dict(
            v_dim=width, l_dim=width, embed_dim=256, num_heads=4, init_values=0.5
        ),
    ),
    decoder=dict(
        num_layers=3,
        return_intermediate=True,
        post_norm_cfg=None,
        layer_cfg=dict(
            self_attn_cfg=attention,
            cross_attn_text_cfg=attention,
            cross_attn_cfg=deformable,
            ffn_cfg=ffn,
        ),
    ),
    bbox_head=dict(
        type='GroundingDINOHead',
        embed_dims=width,
        num_classes=15,
        sync_cls_avg_factor=True,
        contrastive_cfg=dict(max_text_len=256, log_scale='auto', bias=True),
        loss_cls=dict(type='FocalLoss', use_sigmoid=True, gamma=2.0, alpha=0.25, loss_weight=1.0),
        loss_bbox=dict(type='L1Loss', loss_weight=5.0),
    ),
    dn_cfg=dict(box_noise_scale=1.0, group_cfg=dict(dynamic=True, num_dn_queries=20)),
    train_cfg=dict(
        assigner=dict(
            type='HungarianAssigner',
            match_costs=[
                dict(type='BinaryFocalLossCost', weight=2.0),
                dict(type='BBoxL1Cost', weight=5.0, box_format='xywh'),
                dict(type='IoUCost', iou_mode='giou', weight=2.0),
            ],
        )
    ),
    test_cfg=dict(max_per_img=50),
)

train_pipeline = [
    *_base_.train_pipeline[:-1],
    dict(type='SamplePresentPrompt', rename_prob=0.3, held_out=_base_.novel_classes),
    _base_.train_pipeline[-1],
]
train_dataloader = dict(dataset=dict(pseudo_file=None, pipeline=train_pipeline))
train_cfg = dict(max_epochs=max_epochs, val_interval=max_epochs)
default_hooks = dict(checkpoint=dict(max_keep_ckpts=2))
