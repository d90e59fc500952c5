# OV-DQUO on OpenAI's CLIP ViT-B/16. The pipeline must resize images to fit `image_size`.
_base_ = 'ov-dquo_clip-r50.py'

model = dict(
    backbone=dict(
        _delete_=True,
        type='CLIPViT',
        model_name='hf-hub:timm/vit_base_patch16_clip_224.openai',
        image_size=512,
        out_indices=(5, 7, 11),
        last_block='qq',
        templates='imagenet',
        pin_clip=True,
    ),
    neck=dict(type='ViTNeck', in_channels=[768, 768, 768]),
)
