# GLIP-T with early fusion, for testing. Variants B and C have this architecture too; A has not.
_base_ = [
    '../_base_/models/glip-t.py',
    '../_base_/datasets/bgfp.py',
    '../_base_/default_runtime.py',
]

model = dict(
    type='SinkGLIP',
    language_model=dict(name='google-bert/bert-base-uncased'),
    bbox_head=dict(lang_model_name='google-bert/bert-base-uncased'),
    test_cfg=dict(max_per_img=300),  # as in mmdet's LVIS configs
)

test_pipeline = [
    *(_base_.load_image, _base_.resize, _base_.pack),
    dict(type='SinkPromptTransform', num_sinks=24, init='mean', discard='argmax'),
]
val_dataloader = test_dataloader = dict(dataset=dict(pipeline=test_pipeline))
