# Unknown boxes, matched to the wildcard text.
_base_ = '../ov-dquo-mini_clip-r50_ov-voc.py'

model = dict(denoising=None, roqis=None)
