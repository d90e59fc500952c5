# Table 3, row 1: CORA's conditional matching on DINO, and none of OV-DQUO's three parts.
_base_ = '../ov-dquo_clip-r50x4_8xb3-30e_ov-coco.py'

model = dict(denoising=None, roqis=None)
train_dataloader = dict(dataset=dict(pseudo_file=None))
