# OV-DQUO on EVA02-CLIP ViT-B/16 as fine-tuned by CLIPSelf, at the size of the paper.
_base_ = 'ov-dquo_clip-vit-b16.py'

model = dict(
    data_preprocessor=dict(
        mean=[123.675, 116.28, 103.53],  # ImageNet's, as in the release
        std=[58.395, 57.12, 57.375],
    ),
    backbone=dict(
        model_name='EVA02-B-16',
        pretrained='pretrained/eva_vitb16_lvis_clipself_patches.pt',
        image_size=1024,
        last_block='value',  # DeCLIP's weights need 'qq' or 'csa'
    ),
    denoising=dict(num_classes=100),
)
