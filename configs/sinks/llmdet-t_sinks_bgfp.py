# LLMDet-T. Its language model serves training only: what is left is MM-Grounding-DINO-T.
_base_ = 'mm-gdino-t_sinks_bgfp.py'

test_pipeline = [*_base_.test_pipeline[:-1], {**_base_.test_pipeline[-1], 'init': 'brackets'}]
val_dataloader = test_dataloader = dict(dataset=dict(pipeline=test_pipeline))
