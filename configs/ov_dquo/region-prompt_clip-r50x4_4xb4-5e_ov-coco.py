# Learns a region prompt for CLIP RN50x4.
_base_ = './region-prompt_clip-r50_4xb4-5e_ov-coco.py'

model = dict(backbone=dict(model_name='RN50x4-quickgelu', pretrained='openai'))
