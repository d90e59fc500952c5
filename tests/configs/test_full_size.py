"""The paper-size models on real photos, with small images, 40 queries and one prompt template.

CLIP RN50 has its real weights, and the other backbones seeded ones. All the configs together take
minutes, so only RN50's runs unless ``OVEXT_ALL_SIZES=1``.
"""

import gc
import json
import math
import os

import pytest
from mmdet.datasets import Objects365V1Dataset

from mmdet_ovext.storage import write_json

ALL_SIZES = 'ov_dquo/.*(coco|lvis)'
PATTERN = ALL_SIZES if os.environ.get('OVEXT_ALL_SIZES') else 'ov_dquo/.*r50_8xb4-30e_ov-coco'


@pytest.fixture(scope='module')
def folders(shared, tmp_path_factory):
    """COCO's and LVIS's photos, with one arbitrary unknown box each. COCO poses as Objects365."""
    root = tmp_path_factory.mktemp('real')
    coco, lvis = root / 'coco', root / 'lvis'
    train, val = (
        json.loads((shared / f'coco/annotations/instances_{part}2017.json').read_bytes())
        for part in ('train', 'val')
    )
    long_tail = json.loads((shared / 'lvis/lvis_val_100.json').read_bytes())
    present = {int(photo.stem) for photo in (shared / 'lvis/val2017').iterdir()}
    long_tail['images'] = [image for image in long_tail['images'] if image['id'] in present]
    long_tail['annotations'] = [b for b in long_tail['annotations'] if b['image_id'] in present]
    names = Objects365V1Dataset.METAINFO['classes']
    categories = [dict(id=c, name=name) for c, name in enumerate(names, start=1)]

    def unknown(dataset):
        box = dict(bbox=[40, 40, 200, 150], category_id=-1, weight=0.5)
        return [dict(box, image_id=image['id']) for image in dataset['images']]

    for folder, name, content in [
        (coco, 'instances_train2017', train),
        (coco, 'instances_val2017', val),
        (coco, 'objects365_val', dict(val, categories=categories)),
        (coco, 'OW_COCO_R2', unknown(train)),
        (lvis, 'lvis_v1_train', long_tail),
        (lvis, 'lvis_v1_val', long_tail),
        (lvis, 'OW_LVIS_R3', unknown(long_tail)),
    ]:
        write_json(folder / f'annotations/{name}.json', content)
    for link in ('coco/train2017', 'coco/val2017', 'lvis/val2017'):
        (root / link).symlink_to(shared / link)
    (coco / 'val').symlink_to(shared / 'coco/val2017')
    return dict(OVEXT_COCO=coco, OVEXT_OBJECTS365=coco, OVEXT_LVIS=lvis)


def test_a_training_step_and_a_test_step(name, read, folders, make_runner):
    gc.collect()  # the runner before this one, which may hold a ViT-L
    cfg = read(name, folders)
    if not cfg.model.backbone.model_name.startswith('hf-hub:'):
        cfg.model.backbone.pretrained = 'random'
    if cfg.model.type == 'OVDQUO':
        cfg.model.num_queries = 40
        cfg.model.test_cfg.score_thr = 0  # an untrained model may have no box above the usual one
    runner = make_runner(cfg, 224)
    if cfg.train_dataloader:
        runner.train()
        assert 0 < runner.message_hub.get_scalar('train/loss').current() < math.inf
        state = runner.optim_wrapper.optimizer.state
        for key, parameter in runner.model.named_parameters():
            if parameter.requires_grad:  # one with no gradient would stop a distributed run
                assert state[parameter]['exp_avg'].isfinite().all(), key

    found = []
    runner.model.register_forward_hook(lambda _, inputs, samples: found.extend(samples))
    assert 'coco/bbox_mAP' in runner.test()
    [sample] = found
    classes = runner.test_dataloader.dataset.metainfo['classes']
    labels = sample.pred_instances.labels
    assert sample.pred_instances.label_names == [classes[label] for label in labels] != []
