# OV-DQUO on CLIP RN50x4.
_base_ = 'ov-dquo_clip-r50.py'

model = dict(
    backbone=dict(model_name='RN50x4-quickgelu', pretrained='openai'),
    neck=dict(in_channels=[640, 1280]),
)
