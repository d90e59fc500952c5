# Tests a checkpoint of OV-LVIS on Objects365 v1.
_base_ = './ov-dquo_eva02-l14_lvis-to-coco.py'

data_root = __import__('os').environ.get('OVEXT_OBJECTS365') or 'data/Objects365/Obj365_v1'
ann_file = 'annotations/objects365_val.json'

model = dict(test_cfg=dict(max_per_img=300))
test_dataloader = dict(
    dataset=dict(
        type='Objects365V1Dataset',
        data_root=data_root,
        ann_file=ann_file,
        data_prefix=dict(img='val/'),
    )
)
test_evaluator = dict(ann_file=f'{data_root}/{ann_file}')
