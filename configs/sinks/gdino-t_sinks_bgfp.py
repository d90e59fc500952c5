# Grounding DINO-T: its logits are plain dot products, with no scale and no bias.
_base_ = 'mm-gdino-t_sinks_bgfp.py'

model = dict(bbox_head=dict(contrastive_cfg=dict(_delete_=True, max_text_len=256)))

test_pipeline = [*_base_.test_pipeline[:-1], {**_base_.test_pipeline[-1], 'init': 'random'}]
val_dataloader = test_dataloader = dict(dataset=dict(pipeline=test_pipeline))
