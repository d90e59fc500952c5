# RoQIs selection alone.
_base_ = '../ov-dquo-mini_clip-r50_ov-voc.py'

model = dict(denoising=None)
train_dataloader = dict(dataset=dict(pseudo_file=None))
