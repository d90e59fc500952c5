# The same model and sinks on PASCAL VOC in COCO format: val.json and images/.
_base_ = 'mm-gdino-t_sinks_bgfp-coco.py'

data_root = '{{$OVEXT_VOC:data/voc07}}'
ann_file = 'val.json'

test_dataloader = dict(
    dataset=dict(data_root=data_root, ann_file=ann_file, data_prefix=dict(img='images/'))
)
test_evaluator = dict(ann_file=f'{data_root}/{ann_file}')
val_dataloader = test_dataloader
val_evaluator = test_evaluator
