# OWLv2 B/16, to compare with. It has no sinks, and its own processor resizes the photo.
_base_ = ['../_base_/datasets/bgfp.py', '../_base_/default_runtime.py']

model = dict(type='OWLv2', repository='hf-hub:google/owlv2-base-patch16-ensemble')

val_dataloader = test_dataloader = dict(dataset=dict(pipeline=[_base_.load_image, _base_.pack]))
