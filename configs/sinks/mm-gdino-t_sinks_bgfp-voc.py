# The same model and sinks on PASCAL VOC in COCO format: val.json and images/.
_base_ = 'mm-gdino-t_sinks_bgfp-coco.py'

data_root = __import__('os').environ.get('OVEXT_VOC') or 'data/voc07'

test_dataloader = dict(
    dataset=dict(data_root=data_root, ann_file='val.json', data_prefix=dict(img='images/'))
)
val_dataloader = test_dataloader
