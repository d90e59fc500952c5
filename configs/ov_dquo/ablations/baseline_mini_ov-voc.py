# CORA's conditional matching on DINO, and none of OV-DQUO's three parts.
_base_ = '../ov-dquo-mini_clip-r50_ov-voc.py'

model = dict(denoising=None, roqis=None)
train_dataloader = dict(dataset=dict(pseudo_file=None))
