# The same model and sinks on PASCAL VOC in COCO format: val.json and images/.
_base_ = 'mm-gdino-t_sinks_bgfp-coco.py'

data_root = _base_.benchmarks.voc.data_root
val_dataloader = test_dataloader = dict(dataset=_base_.benchmarks.voc)
