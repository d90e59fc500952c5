# OmDet-Turbo on Swin-T, to compare with. It has no sinks, and its own processor resizes the photo.
_base_ = ['../_base_/datasets/bgfp.py', '../_base_/default_runtime.py']

model = dict(type='OmDetTurbo', repository='hf-hub:omlab/omdet-turbo-swin-tiny-hf', nms_iou=0.5)

val_dataloader = test_dataloader = dict(dataset=dict(pipeline=[_base_.load_image, _base_.pack]))
