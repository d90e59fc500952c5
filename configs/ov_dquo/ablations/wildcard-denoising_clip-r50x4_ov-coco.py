# Table 3, row 3: unknown boxes and denoising text queries. Tables 4 and 5 start from this one.
_base_ = '../ov-dquo_clip-r50x4_8xb3-30e_ov-coco.py'

model = dict(roqis=None)
