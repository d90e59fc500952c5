# F-VLM with open-world pseudo labels and wildcard matching: OV-DQUO's Table 2b.
_base_ = 'f-vlm_clip-r50-fpn_8xb2-3e_ov-coco.py'

model = dict(wildcard='object')
train_dataloader = dict(dataset=dict(pseudo_file='annotations/OW_COCO_R2.json'))
