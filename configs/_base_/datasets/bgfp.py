# Background false positives: each photo is asked for present and absent classes, one at a time.
# OVEXT_BENCHMARK picks the data set. A config that inherits this file gives the pipeline.
benchmarks = dict(
    lvis=dict(
        data_root=__import__('os').environ.get('OVEXT_LVIS') or 'data/lvis',
        ann_file='annotations/lvis_v1_minival_inserted_image_name.json',
        data_prefix=dict(img=''),  # LVIS's file names start with train2017/ or val2017/
    ),
    pope=dict(
        data_root=__import__('os').environ.get('OVEXT_POPE') or 'data/pope',
        ann_file='annotations/instances_val2014.json',
        data_prefix=dict(img='val2014/'),
        pope='.',  # the folder of coco_pope_{random,popular,adversarial}.json
    ),
    coco=dict(
        data_root=__import__('os').environ.get('OVEXT_COCO') or 'data/coco',
        ann_file='annotations/instances_val2017.json',
        data_prefix=dict(img='val2017/'),
    ),
    voc=dict(
        data_root=__import__('os').environ.get('OVEXT_VOC') or 'data/voc07',
        ann_file='val.json',
        data_prefix=dict(img='images/'),
    ),
)
__name = __import__('os').environ.get('OVEXT_BENCHMARK') or 'lvis'
if __name not in benchmarks:
    raise ValueError(f'OVEXT_BENCHMARK must be one of {", ".join(benchmarks)}, not {__name!r}')
data_root = benchmarks[__name]['data_root']

load_image = dict(type='LoadPicture')
resize = dict(type='FixScaleResize', scale=(800, 1333), keep_ratio=True, backend='pillow')
pack = dict(
    type='PackDetInputs',
    meta_keys=(
        *('img_id', 'img_path', 'ori_shape', 'img_shape', 'scale_factor'),
        *('text', 'per_class', 'prompt_cat_ids', 'prompt_positive'),
        *('custom_entities', 'tokens_positive'),  # so that mmdet's other prompts are noticed
    ),
)

val_dataloader = test_dataloader = dict(
    batch_size=1,
    num_workers=2,
    sampler=dict(type='DefaultSampler', shuffle=False),
    dataset=dict(type='ProbingDataset', test_mode=True, **benchmarks[__name]),
)
# mmdet's eval_metric.py builds `val_evaluator`, which the Runner takes only with the other two.
val_evaluator = test_evaluator = dict(type='BackgroundFPMetric')
val_cfg = dict(type='ValLoop')
test_cfg = dict(type='TestLoop')
