# MM-Grounding-DINO-T, for testing. Every published checkpoint of it has this architecture.
_base_ = [
    '../_base_/models/mm-gdino-t.py',
    '../_base_/datasets/bgfp.py',
    '../_base_/default_runtime.py',
]

model = dict(
    type='SinkGroundingDINO',
    language_model=dict(name='google-bert/bert-base-uncased'),
    backbone=dict(with_cp=False, init_cfg=None),
    encoder=dict(num_cp=0),  # activation checkpointing would need fairscale
)

test_pipeline = [
    *(_base_.load_image, _base_.resize, _base_.pack),
    dict(type='SinkPromptTransform', num_sinks=24, init='mean', discard='argmax'),
]
val_dataloader = test_dataloader = dict(dataset=dict(pipeline=test_pipeline))
