# MM-Grounding-DINO-T with sinks on COCO val2017, whatever OVEXT_BENCHMARK says.
_base_ = 'mm-gdino-t_sinks_bgfp.py'

data_root = _base_.benchmarks.coco.data_root
val_dataloader = test_dataloader = dict(
    dataset=dict(
        _delete_=True,
        type='ProbingDataset',
        test_mode=True,
        pipeline=_base_.test_pipeline,
        **_base_.benchmarks.coco,
    )
)

load_from = 'https://download.openmmlab.com/mmdetection/v3.0/mm_grounding_dino/grounding_dino_swin-t_pretrain_obj365_goldg_grit9m_v3det/grounding_dino_swin-t_pretrain_obj365_goldg_grit9m_v3det_20231204_095047-b448804b.pth'
