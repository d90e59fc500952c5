# F-VLM at a size that trains in minutes on a CPU.
_base_ = [
    '../_base_/models/f-vlm_clip-r50-fpn.py',
    '../_base_/datasets/ov-voc.py',
    '../_base_/schedules/mini.py',
    '../_base_/default_runtime.py',
]

# fmt: off
base_classes = (
    'aeroplane', 'bicycle', 'boat', 'bottle', 'car', 'cat', 'chair', 'diningtable', 'dog', 'horse',
    'person', 'pottedplant', 'sheep', 'train', 'tvmonitor',
)
# fmt: on
max_epochs = 3
width = 96
smallest_object = 0.2

model = dict(
    base_classes=base_classes,
    backbone=dict(out_indices=(2, 3), templates='simple', cache_gb=16),
    neck=dict(
        in_channels=[1024, 2048], out_channels=width, num_outs=3, norm_cfg=dict(num_groups=8)
    ),
    rpn_head=dict(
        in_channels=width,
        feat_channels=width,
        num_convs=1,
        anchor_generator=dict(scales=[2.5, 4], strides=[16, 32, 64], center_offset=0.5),
    ),
    roi_head=dict(
        bbox_roi_extractor=dict(
            roi_layer=dict(output_size=5, sampling_ratio=1),
            out_channels=width,
            featmap_strides=[16],
        ),
        bbox_head=dict(
            in_channels=width,
            roi_feat_size=5,
            num_shared_convs=0,
            fc_out_channels=192,
            temperature=0.02,  # too few steps to learn it
        ),
    ),
    train_cfg=dict(
        rpn=dict(sampler=dict(num=64)),
        rpn_proposal=dict(nms_pre=100, max_per_img=100),
        rcnn=dict(sampler=dict(num=48)),
    ),
    test_cfg=dict(rpn=dict(nms_pre=200, max_per_img=100)),
)

train_dataloader = dict(dataset=dict(pseudo_file=None))
train_cfg = dict(max_epochs=max_epochs, val_interval=max_epochs)
default_hooks = dict(checkpoint=dict(max_keep_ckpts=2))
