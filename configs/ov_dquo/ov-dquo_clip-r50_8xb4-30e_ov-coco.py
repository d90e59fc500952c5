# The paper's OV-COCO recipe on CLIP RN50. The paper also loads a `model.backbone.region_prompt`.
_base_ = [
    '../_base_/models/ov-dquo_clip-r50.py',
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
