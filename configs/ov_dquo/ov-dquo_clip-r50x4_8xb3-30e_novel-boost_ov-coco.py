# With the release's boost of the novel classes, which tells the detector the split at test time.
_base_ = './ov-dquo_clip-r50x4_8xb3-30e_ov-coco.py'

default_hooks = dict(novel_boost=dict(type='NovelBoostHook', factor=3))
