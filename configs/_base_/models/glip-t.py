# mmdet's own model. Inheriting from `mmdet::` would bring its data and schedule along.
model = (
    __import__('mmengine')
    .Config.fromfile(
        __import__('mmdet').__path__[0]
        + '/.mim/configs/glip/glip_atss_swin-t_fpn_dyhead_pretrain_obj365-goldg-cc3m-sub.py'
    )
    .model
)
