# With the release's boost of the novel classes, which tells the detector the split at test time.
_base_ = './ov-dquo_eva02-b16_8xb4-35e_ov-lvis.py'

default_hooks = dict(novel_boost=dict(type='NovelBoostHook', factor=8))
