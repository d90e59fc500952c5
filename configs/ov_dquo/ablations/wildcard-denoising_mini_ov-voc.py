# Unknown boxes and denoising text queries.
_base_ = '../ov-dquo-mini_clip-r50_ov-voc.py'

model = dict(roqis=None)
