# The baseline: the same model and prompts, without sinks.
_base_ = 'mm-gdino-t_sinks_bgfp-coco.py'

test_pipeline = [*_base_.test_pipeline[:-1], {**_base_.test_pipeline[-1], 'num_sinks': 0}]
val_dataloader = test_dataloader = dict(dataset=dict(pipeline=test_pipeline))
