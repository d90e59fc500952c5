# OV-DQUO on EVA02-CLIP ViT-L/14 as fine-tuned by CLIPSelf, at the size of the paper.
_base_ = 'ov-dquo_eva02-b16.py'

model = dict(
    backbone=dict(
        model_name='EVA02-L-14-336',
        pretrained='pretrained/eva_vitl14_lvis_clipself_patches.pt',
        image_size=896,
        out_indices=(10, 14, 23),
    ),
    neck=dict(in_channels=[1024, 1024, 1024]),
)
