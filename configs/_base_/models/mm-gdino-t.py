# mmdet's own model. Inheriting from `mmdet::` would bring its data and schedule along.
model = (
    __import__('mmengine')
    .Config.fromfile(
        __import__('mmdet').__path__[0]
        + '/.mim/configs/mm_grounding_dino/grounding_dino_swin-t_pretrain_obj365.py'
    )
    .model
)
