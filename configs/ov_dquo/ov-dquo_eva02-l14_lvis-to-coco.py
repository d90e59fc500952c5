# Tests a checkpoint of OV-LVIS on all 80 classes of COCO.
_base_ = './ov-dquo_eva02-l14_8xb4-35e_ov-lvis.py'

data_root = __import__('os').environ.get('OVEXT_COCO') or 'data/coco'
ann_file = 'annotations/instances_val2017.json'

model = dict(test_cfg=dict(max_per_img=100))
test_dataloader = dict(
    dataset=dict(
        _delete_=True,
        type='CocoDataset',
        data_root=data_root,
        ann_file=ann_file,
        data_prefix=dict(img='val2017/'),
        return_classes=True,
        test_mode=True,
        pipeline=_base_.test_pipeline,
    )
)
test_evaluator = dict(type='CocoMetric', ann_file=f'{data_root}/{ann_file}', sort_categories=True)

train_dataloader = train_cfg = optim_wrapper = None
val_dataloader = val_cfg = val_evaluator = None
