# Table 3, row 4: RoQIs selection alone.
_base_ = '../ov-dquo_clip-r50x4_8xb3-30e_ov-coco.py'

model = dict(denoising=None)
train_dataloader = dict(dataset=dict(pseudo_file=None))
