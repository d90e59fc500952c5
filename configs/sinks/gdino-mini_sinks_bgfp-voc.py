# Background false positives: every photo is asked for each of the 20 classes, one at a time.
_base_ = './gdino-mini_clip-r50_ov-voc.py'

meta_keys = (
    *('img_id', 'img_path', 'ori_shape', 'img_shape', 'scale_factor'),
    *('text', 'per_class', 'prompt_cat_ids', 'prompt_positive'),
)
test_pipeline = [
    *_base_.test_pipeline[:-1],
    dict(type='PackDetInputs', meta_keys=meta_keys),
    dict(type='SinkPromptTransform', num_sinks=24, init='mean', discard='argmax'),
]

val_dataloader = dict(
    dataset=dict(
        _delete_=True,
        type='ProbingDataset',
        data_root=_base_.data_root,
        ann_file='val.json',
        data_prefix=dict(img='images/'),
        test_mode=True,
        pipeline=test_pipeline,
    )
)
test_dataloader = val_dataloader
val_evaluator = dict(type='BackgroundFPMetric')
test_evaluator = val_evaluator
