# MM-Grounding-DINO-T with attention sinks, probed one class at a time on COCO val2017.
# For testing only. Every published MM-Grounding-DINO-T checkpoint has this architecture.
_base_ = [
    '../_base_/bootstrap.py',
    'mmdet::mm_grounding_dino/grounding_dino_swin-t_pretrain_obj365.py',
]
custom_imports = dict(imports=['mmdet_ovext'])

data_root = __import__('os').environ.get('OVEXT_COCO') or 'data/coco'

model = dict(
    type='SinkGroundingDINO',
    language_model=dict(name='google-bert/bert-base-uncased'),
    backbone=dict(with_cp=False, init_cfg=None),
    encoder=dict(num_cp=0),  # activation checkpointing would need fairscale
)

test_pipeline = [
    dict(type='LoadImageFromFile', imdecode_backend='pillow'),
    dict(type='FixScaleResize', scale=(800, 1333), keep_ratio=True, backend='pillow'),
    dict(
        type='PackDetInputs',
        meta_keys=(
            'img_id',
            'img_path',
            'ori_shape',
            'img_shape',
            'scale_factor',
            'text',
            'per_class',
            'prompt_cat_ids',
            'prompt_positive',
            'custom_entities',
            'tokens_positive',
        ),
    ),
    dict(type='SinkPromptTransform', num_sinks=24, init='mean', discard='argmax'),
]

test_dataloader = dict(
    dataset=dict(
        _delete_=True,
        type='ProbingDataset',
        data_root=data_root,
        ann_file='annotations/instances_val2017.json',
        data_prefix=dict(img='val2017/'),
        pipeline=test_pipeline,
        test_mode=True,
    )
)
test_evaluator = dict(_delete_=True, type='BackgroundFPMetric')
val_dataloader = test_dataloader
val_evaluator = test_evaluator

train_dataloader = train_cfg = optim_wrapper = param_scheduler = None
default_hooks = dict(
    strict_load=dict(type='StrictLoadHook'), visualization=dict(type='DetVisualizationHook')
)
