# Table 3, row 2: unknown boxes, matched to the wildcard text.
_base_ = '../ov-dquo_clip-r50x4_8xb3-30e_ov-coco.py'

model = dict(denoising=None, roqis=None)
