# The paper's OV-COCO recipe on CLIP RN50x4. The paper also loads a `model.backbone.region_prompt`.
_base_ = [
    '../_base_/models/ov-dquo_clip-r50x4.py',
    '../_base_/datasets/ov-coco.py',
    '../_base_/schedules/ov-dquo_30e.py',
    '../_base_/default_runtime.py',
]

# A closed benchmark, scored as the release scores it.
model = dict(
    backbone=dict(pin_clip=True),
    sort_queries=True,
    bbox_head=dict(none_rank=None),
    test_cfg=dict(clip_boxes=False),
)

train_dataloader = dict(batch_size=3)  # the release's; the paper says 4
auto_scale_lr = dict(base_batch_size=24)
