"""Random detection problems, and pycocotools and lvis as oracles."""

import copy
import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from lvis import LVIS, LVISEval, LVISResults
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval


def _grid_box(rng):
    """Whole coordinates make IoUs tie with each other and land exactly on the thresholds."""
    return [*rng.integers(0, 6, 2).tolist(), *rng.integers(1, 11, 2).tolist()]


def _random_dataset(rng, lvis=False):
    """Ids are unordered, some images and one class have no box, and COCO's have crowds."""
    categories = [dict(id=c, name=f'class {c}', frequency='rcf'[c % 3]) for c in (7, 2, 30, 0, 11)]
    images, annotations = [], []
    for image_id in rng.permutation(40)[:23].tolist():
        present = [c['id'] for c in categories[:-1] if rng.random() < 0.3]
        image = dict(id=image_id, file_name=f'{image_id}.jpg', width=16, height=16)
        if lvis:
            absent = [c['id'] for c in categories if c['id'] not in present]
            image['neg_category_ids'] = [c for c in absent if rng.random() < 0.7]
            image['not_exhaustive_category_ids'] = [c for c in present if rng.random() < 0.3]
        images.append(image)
        for category_id in present:
            for _ in range(rng.integers(1, 5)):
                box = _grid_box(rng)
                annotations.append(
                    dict(
                        id=len(annotations) + 1,
                        image_id=image_id,
                        category_id=category_id,
                        bbox=box,
                        area=box[2] * box[3],
                        iscrowd=int(not lvis and rng.random() < 0.2),
                    )
                )
    return dict(info={}, images=images, annotations=annotations, categories=categories)


def _random_results(rng, dataset, levels=16):
    """Copies of true boxes, moved a little, and stray boxes; scores take few values, so tie."""
    results = []

    def add(image_id, category_id, box, power):
        score = float(np.ceil(rng.random() ** power * levels) / levels)
        results.append(dict(image_id=image_id, category_id=category_id, bbox=box, score=score))

    for box in dataset['annotations']:
        step = max(1, round(min(box['bbox'][2:]) / 8))
        for _ in range(rng.integers(0, 4)):
            moved = np.maximum(np.round(box['bbox']) + step * rng.integers(-1, 2, 4), 0)
            add(box['image_id'], box['category_id'], moved.tolist(), power=0.5)
        add(box['image_id'], box['category_id'], _grid_box(rng), power=2)
    for image in dataset['images']:
        listed = [c['id'] for c in dataset['categories'][:5]] + image.get('neg_category_ids', [])
        for category_id in listed:
            for _ in range(rng.poisson(0.5)):
                add(image['id'], category_id, _grid_box(rng), power=3)
    return [results[index] for index in rng.permutation(len(results))]


def _coco_precision(dataset, results):
    """Return pycocotools' precision table (IoU, recall, category by id); -1 without objects."""
    truth = COCO()
    truth.dataset = copy.deepcopy({'info': {}, **dataset})
    truth.createIndex()
    found = truth.loadRes(copy.deepcopy(results)) if results else COCO()
    evaluation = COCOeval(truth, found, 'bbox')
    evaluation.params.areaRng, evaluation.params.maxDets = [[0, 1e10]], [100]
    evaluation.evaluate()
    evaluation.accumulate()
    return evaluation.eval['precision'][..., 0, 0]


def _lvis_precision(path, results):
    truth = LVIS(str(path))
    evaluation = LVISEval(truth, LVISResults(truth, copy.deepcopy(results), max_dets=-1), 'bbox')
    evaluation.params.cat_ids = sorted({box['category_id'] for box in truth.anns.values()})
    evaluation.params.area_rng = [[0, 1e10]]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(np, 'float', float, raising=False)
        evaluation.evaluate()
        evaluation.accumulate()
    return evaluation.eval['precision'][..., 0]


def _predictions(results, category_ids):
    """Return records of one image as the ``pred_instances`` that a metric is given."""
    boxes = torch.tensor([r['bbox'] for r in results], dtype=torch.float32).reshape(-1, 4)
    return dict(
        bboxes=torch.cat([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]], dim=1),
        scores=torch.tensor([r['score'] for r in results], dtype=torch.float32),
        labels=torch.tensor([category_ids.index(r['category_id']) for r in results]).long(),
    )


@pytest.fixture(scope='session')
def kit():
    return SimpleNamespace(
        random_dataset=_random_dataset,
        random_results=_random_results,
        coco_precision=_coco_precision,
        lvis_precision=_lvis_precision,
        predictions=_predictions,
    )


@pytest.fixture
def save(tmp_path):
    def save(name, content):
        (tmp_path / name).write_text(json.dumps(content))
        return str(tmp_path / name)

    return save
