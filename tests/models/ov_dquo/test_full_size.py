"""The paper-size config on real CLIP, at a reduced image size."""

import torch
from mmdet.registry import DATASETS, MODELS
from mmengine import Config, init_default_scope
from mmengine.dataset import pseudo_collate

from mmdet_ovext import config_path


def test_ov_coco_takes_a_training_step_and_a_test_step(shared, monkeypatch):
    monkeypatch.setenv('OVEXT_COCO', str(shared / 'coco'))
    cfg = Config.fromfile(config_path('ov_dquo/ov-dquo_clip-r50_8xb4-30e_ov-coco.py'))
    init_default_scope('mmdet')
    small = dict(type='Resize', scale=(256, 160), keep_ratio=True)
    pipeline = cfg.train_dataloader.dataset.pipeline
    pipeline.insert(-1, small)
    train = DATASETS.build(dict(cfg.train_dataloader.dataset, pseudo_file=None, pipeline=pipeline))
    test = DATASETS.build(
        dict(cfg.test_dataloader.dataset, pipeline=[*pipeline[:2], small, pipeline[-1]])
    )
    novel = [test.cat_ids[test.metainfo['classes'].index(n)] for n in cfg.split.novel_classes]
    assert novel == [5, 6, 17, 18, 21, 22, 28, 32, 36, 41, 47, 49, 61, 63, 76, 81, 87]
    assert (len(train.cat_ids), len(test.cat_ids)) == (48, 65)

    cfg.model.update(num_queries=40, backbone=dict(templates='a {}'))  # both only cost time
    torch.manual_seed(0)
    model = MODELS.build(cfg.model)
    model.init_weights()
    losses = model(**model.data_preprocessor(pseudo_collate([train[0], train[1]])), mode='loss')
    sum(losses.values()).backward()
    assert len(losses) == 6 * 4 + 3
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())

    with torch.no_grad():
        found = model.eval().test_step(pseudo_collate([test[0]]))[0].pred_instances
    assert len(found) > 0
    assert found.label_names == [test.metainfo['classes'][label] for label in found.labels]
