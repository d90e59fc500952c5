import json

import numpy as np
import pytest
from lvis import LVIS, LVISEval, LVISResults
from mmdet.registry import METRICS

LABEL_ORDER = [
    30,
    0,
    11,
    7,
]  # neither the file's order nor that of the ids, and class 2 is left out
META = dict(
    classes=[f'class {c}' for c in LABEL_ORDER],
    base_classes=['class 7', 'class 11', 'class 0'],
    novel_classes=['class 30'],
)


def evaluate(kit, path, images, results, meta=META, **options):
    metric = METRICS.build(dict(type='BaseNovelMetric', ann_file=path, **options))
    metric.dataset_meta = meta
    for image in images:
        found = [r for r in results if r['image_id'] == image['id'] and r['category_id'] != 2]
        sample = dict(img_id=image['id'], pred_instances=kit.predictions(found, LABEL_ORDER))
        metric.process(None, [sample])
    return metric.evaluate(len(images))


@pytest.mark.parametrize(('seed', 'num_images'), [(0, 23), (1, 23), (2, 23), (3, 15)])
def test_equals_pycocotools(seed, num_images, kit, save):
    rng = np.random.default_rng(seed)
    dataset = kit.random_dataset(rng)
    images = dataset['images'][:num_images]
    tested = {image['id'] for image in images}
    results = [r for r in kit.random_results(rng, dataset) if r['image_id'] in tested]
    precision = kit.coco_precision(dict(dataset, images=images), results)  # classes 0, 2, 7, 11, 30

    expected = {}
    for ap, ap50, columns in [
        ('base_ap', 'base_ap50', [0, 2, 3]),
        ('novel_ap', 'novel_ap50', [4]),
        ('bbox_mAP', 'bbox_mAP_50', [0, 2, 3, 4]),
    ]:
        for key, table in [(ap, precision[:, :, columns]), (ap50, precision[:1, :, columns])]:
            expected[f'coco/{key}'] = table[table > -1].mean()
    metrics = evaluate(kit, save('ann.json', dataset), images, results)
    assert metrics == pytest.approx(expected, abs=1e-9)


def test_outfile_holds_every_box(kit, save, tmp_path):
    rng = np.random.default_rng(0)
    dataset = kit.random_dataset(rng)
    results = [r for r in kit.random_results(rng, dataset) if r['category_id'] != 2]
    outfile = tmp_path / 'results.json'
    evaluate(kit, save('ann.json', dataset), dataset['images'], results, outfile=str(outfile))
    written = json.loads(outfile.read_text())
    assert sorted(list(r.values()) for r in written) == sorted(list(r.values()) for r in results)


def assert_equals_lvis(kit, path, dataset, results):
    """Compare with the official evaluator, with the rare classes as novel."""
    ids = [c['id'] for c in dataset['categories']][::-1]
    names = {c['id']: c['name'] for c in dataset['categories']}
    rare = [c['name'] for c in dataset['categories'] if c['frequency'] == 'r']
    metric = METRICS.build(dict(type='BaseNovelMetric'))
    metric.dataset_meta = dict(
        ann_file=path,
        classes=[names[c] for c in ids],
        base_classes=[name for name in names.values() if name not in rare],
        novel_classes=rare,
    )
    for image in dataset['images']:
        found = kit.predictions([r for r in results if r['image_id'] == image['id']], ids)
        metric.process(None, [dict(img_id=image['id'], pred_instances=found)])
    ours = metric.evaluate(len(dataset['images']))

    truth = LVIS(path)
    official = LVISEval(truth, LVISResults(truth, results), 'bbox')
    official.run()
    keys = dict(bbox_mAP='AP', bbox_mAP_50='AP50', novel_ap='APr')
    keys.update({f'bbox_AP{group}': f'AP{group}' for group in 'rcf'})
    for key, theirs in keys.items():
        assert 0 < official.results[theirs] < 1
        assert ours[f'coco/{key}'] == pytest.approx(official.results[theirs], abs=1e-9), key


@pytest.mark.parametrize('seed', range(3))
def test_equals_the_lvis_evaluator_and_its_limit_per_image(seed, kit, save):
    rng = np.random.default_rng(seed)
    dataset = kit.random_dataset(rng, lvis=True)
    for category, frequency in zip(dataset['categories'], 'rcfrf', strict=True):
        category['frequency'] = frequency
    results = kit.random_results(rng, dataset)
    for box in dataset['annotations'][::9]:  # these push weaker boxes of other classes out
        stray = dict(image_id=box['image_id'], category_id=11, bbox=[0, 0, 1, 1], score=0.75)
        results += [dict(stray) for _ in range(298)]
    assert_equals_lvis(kit, save('lvis.json', dataset), dataset, results)


def test_equals_the_lvis_evaluator_on_real_annotations(shared, kit):
    path = shared / 'lvis/lvis_val_100.json'
    dataset = json.loads(path.read_bytes())
    results = kit.random_results(np.random.default_rng(0), dataset)
    assert_equals_lvis(kit, str(path), dataset, results)


def test_no_detections_still_give_every_key(kit, save):
    dataset = kit.random_dataset(np.random.default_rng(0))
    meta = dict(META, novel_classes=[])
    metrics = evaluate(kit, save('ann.json', dataset), dataset['images'], [], meta)
    assert metrics == {
        **dict.fromkeys(['coco/base_ap', 'coco/base_ap50', 'coco/bbox_mAP', 'coco/bbox_mAP_50'], 0),
        **dict.fromkeys(['coco/novel_ap', 'coco/novel_ap50'], -1),
    }


@pytest.mark.parametrize(
    ('meta', 'message'),
    [
        (dict(META, novel_classes=['unicorn']), r"ann\.json: unknown class 'unicorn'"),
        (dict(classes=META['classes']), "needs 'base_classes'"),
    ],
)
def test_bad_setup_is_one_clear_error(meta, message, kit, save):
    dataset = kit.random_dataset(np.random.default_rng(0))
    with pytest.raises(ValueError, match=message):
        evaluate(kit, save('ann.json', dataset), dataset['images'], [], meta)
