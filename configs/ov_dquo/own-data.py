# The mini model on the folder that `ovext split` wrote, which also says what classes are novel.
_base_ = './ov-dquo-mini_clip-r50_ov-voc.py'

data_root = __import__('os').environ.get('OVEXT_DATA') or 'data/mine'
data = dict(data_root=data_root, novel_classes=(), novel_where=dict(split='novel'))

train_dataloader = dict(
    dataset=dict(
        data,
        ann_file='train.json',  # unlike train_base.json, it tells which photos are truly empty
        pseudo_file='pseudo/pseudo.json',
        filter_cfg=dict(filter_empty_gt=False),  # photos with no box teach background
    )
)
val_dataloader = test_dataloader = dict(dataset=data)

# Fine-tuning from the shipped weights keeps what they know. It has no effect on a run from scratch.
moments = 'weights/ov-dquo-mini.moments.safetensors'
default_hooks = dict(
    retention=dict(
        type='RetentionHook',
        moments=str(__import__('mmdet_ovext').paths.resource_path(moments)),
        strength=200,
        free=dict(region_prompt=0.7),
    )
)
