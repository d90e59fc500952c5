"""Matching once and cutting equals the reference evaluators run once per threshold."""

import json
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from mmdet_ovext.apis.runs import load_runs
from mmdet_ovext.apis.scoring import score_results
from mmdet_ovext.evaluation import GroundTruth, format_scores
from mmdet_ovext.evaluation.background_fp import ap_against_fpr
from mmdet_ovext.formats import ProbeSource

HIT, MISS = [0, 0, 10, 10], [50, 50, 10, 10]


def reference(dataset, results, precision_of):
    """The protocol as literally as possible, sharing no code with the package."""
    boxed = {(box['image_id'], box['category_id']) for box in dataset['annotations']}
    every_class = [category['id'] for category in dataset['categories']]
    absent = {
        (image['id'], category_id)
        for image in dataset['images']
        for category_id in image.get('neg_category_ids', every_class)
    } - boxed
    positive = [r for r in results if (r['image_id'], r['category_id']) in boxed]
    negative = [r for r in results if (r['image_id'], r['category_id']) in absent]

    frequency = {category['id']: category.get('frequency') for category in dataset['categories']}
    groups = np.array([frequency[c] for c in sorted({c for _, c in boxed})])
    expected = {}

    def mean(table):
        return table[table > -1].mean() if (table > -1).any() else -1

    def score(kept, suffix=''):
        table = precision_of(kept) if kept else np.zeros((1, 1, len(groups)))
        expected[f'AP{suffix}'] = mean(table)
        for group in 'rcf' if 'neg_category_ids' in dataset['images'][0] else '':
            expected[f'AP{group}{suffix}'] = mean(table[..., groups == group])
        return table

    expected.update(AP50=mean(score(positive)[0]), AP_federated=mean(precision_of(results)))
    expected.update(positive_prompts=len(boxed), negative_prompts=len(absent))
    ranked = sorted((r['score'] for r in negative), reverse=True)
    thresholds = {'score0.25': 0.25}
    for percent in (1, 5, 10, 25):
        allowed = percent * len(absent) // 100
        thresholds[f'fpr{percent / 100}'] = ranked[allowed] if allowed < len(ranked) else 0
    for point, threshold in thresholds.items():
        false = [(r['image_id'], r['category_id']) for r in negative if r['score'] > threshold]
        score([r for r in positive if r['score'] > threshold], f'_{point}')
        expected[f'thr_{point}'] = threshold
        kept = [r['score'] for r in positive + negative if r['score'] > threshold]
        expected[f'score_thr_{point}'] = threshold, min(kept, default=np.inf)  # any in between
        expected[f'FPR_{point}'] = len(false) / len(absent)
        expected[f'share_{point}'] = len(set(false)) / len(absent)
        expected[f'boxes_{point}'] = len(false)
    return expected


def assert_agrees(metrics, expected):
    assert set(metrics) == {*expected, 'images'}
    for key in [key for key in expected if key.startswith('score_thr')]:
        low, high = expected.pop(key)
        assert low <= metrics[key] < high
    assert {key: metrics[key] for key in expected} == pytest.approx(expected, abs=1e-9)


def one_cat(num_images=2, **image_fields):
    """A cat in image 1, and nothing in the others."""
    return dict(
        images=[dict(id=index + 1, **image_fields) for index in range(num_images)],
        categories=[dict(id=1, name='cat')],
        annotations=[dict(id=0, image_id=1, category_id=1, bbox=HIT)],
    )


def record(image_id, box, score):
    return dict(image_id=image_id, category_id=1, bbox=box, score=score)


@pytest.mark.parametrize('seed', range(12))
def test_equals_pycocotools_with_ties_and_crowds(seed, kit, save):
    rng = np.random.default_rng(seed)
    dataset = kit.random_dataset(rng)
    results = kit.random_results(rng, dataset, levels=(4, 16, 1000)[seed % 3])
    metrics = score_results(save('results.json', results), save('ann.json', dataset), asked='all')
    assert metrics['AP'] > metrics['AP_federated'] > 0
    assert_agrees(metrics, reference(dataset, results, lambda r: kit.coco_precision(dataset, r)))


@pytest.mark.parametrize('seed', range(6))
def test_equals_lvis_with_federated_labels(seed, kit, save):
    rng = np.random.default_rng(seed)
    dataset = kit.random_dataset(rng, lvis=True)
    results = kit.random_results(rng, dataset)
    path = save('ann.json', dataset)
    metrics = score_results(save('results.json', results), path, asked='all')
    assert_agrees(metrics, reference(dataset, results, lambda r: kit.lvis_precision(path, r)))


def test_equals_lvis_on_real_annotations(shared, kit, save):
    path = shared / 'lvis/lvis_val_100.json'
    dataset = json.loads(path.read_text())
    results = kit.random_results(np.random.default_rng(0), dataset, levels=200)
    metrics = score_results(save('results.json', results), path, asked='all')
    assert metrics['negative_prompts'] == 942
    assert len({metrics[key] for key in ('APr', 'APc', 'APf')} - {-1}) == 3
    assert metrics['AP'] > metrics['AP_fpr0.25'] > metrics['AP_fpr0.01'] > 0
    assert_agrees(metrics, reference(dataset, results, lambda r: kit.lvis_precision(path, r)))


def test_cocoapi_example_gives_its_published_ap(shared, kit):
    ann_path = shared / 'coco_scoring/instances_val2014_100.json'
    results_path = shared / 'coco_scoring/instances_val2014_fakebbox100_results.json'
    metrics = score_results(results_path, ann_path, asked='all')
    assert (round(metrics['AP_federated'], 3), round(metrics['AP'], 3)) == (0.505, 0.562)
    dataset, results = json.loads(ann_path.read_text()), json.loads(results_path.read_text())
    assert_agrees(metrics, reference(dataset, results, lambda r: kit.coco_precision(dataset, r)))


def test_by_hand(save):
    """Ten negative prompts; the cat is found at 0.6, behind one stray box."""
    results = [record(1, MISS, 0.8), record(1, HIT, 0.6)]
    results += [record(2, HIT, 0.9), record(2, HIT, 0.7), record(3, HIT, 0.5)]
    metrics = score_results(
        save('results.json', results), save('ann.json', one_cat(11)), asked='all'
    )
    expected = {
        'AP': 1 / 2,
        'AP_federated': 1 / 4,
        'thr_fpr0.1': 0.7,
        'AP_fpr0.1': 0,
        'thr_fpr0.25': 0.5,
        'AP_fpr0.25': 1 / 2,
        'FPR_fpr0.25': 0.2,
        'share_fpr0.25': 0.1,
        'FPR_score0.25': 0.3,
        'images': 11,
    }
    for key in [key for key in expected if key.startswith('score_thr')]:
        low, high = expected.pop(key)
        assert low <= metrics[key] < high
    assert {key: metrics[key] for key in expected} == pytest.approx(expected)
    rows = [line.replace(' ', '') for line in format_scores(metrics).splitlines()]
    assert '|FPR<=0.25|0.500|0.502|0.2000|2|10.00%|' in rows


@pytest.mark.parametrize(('lvis', 'cap'), [(False, 100), (True, 300)])
def test_cap_per_prompt_limits_ap_but_not_fpr(lvis, cap, save):
    dataset = one_cat()
    if lvis:
        for image, absent in zip(dataset['images'], ([], [1]), strict=True):
            image.update(neg_category_ids=absent, not_exhaustive_category_ids=[])
    path = save('ann.json', dataset)
    false = [record(2, HIT, 0.9)] * 400

    def score(strays):
        results = [record(1, HIT, 0.5), *[record(1, MISS, 0.6)] * strays, *false]
        return score_results(save('results.json', results), path, asked='all')

    last_in = score(cap - 1)
    assert last_in['AP'] == pytest.approx(1 / cap)
    assert last_in['AP_federated'] == pytest.approx(1 / (2 * cap))
    assert last_in['FPR_score0.25'] == 400
    assert score(cap)['AP'] == 0


@pytest.mark.parametrize('score', [0.0, -3.5])
def test_a_target_with_room_to_spare_keeps_every_box(score, save):
    metrics = score_results(
        save('r.json', [record(1, HIT, score)]), save('a.json', one_cat()), asked='all'
    )
    assert metrics['AP_fpr0.01'] == metrics['AP'] == pytest.approx(1)
    assert score - 1e-9 < metrics['thr_fpr0.01'] < score


def test_no_detections_score_zero(save):
    metrics = score_results(save('results.json', []), save('ann.json', one_cat()), asked='all')
    nonzero = {key: value for key, value in metrics.items() if value}
    assert nonzero == {
        'thr_score0.25': 0.25,
        'score_thr_score0.25': 0.25,
        'images': 2,
        'positive_prompts': 1,
        'negative_prompts': 1,
    }


def test_only_empty_images_give_thresholds_and_no_ap(save):
    dataset = {**one_cat(), 'annotations': []}
    metrics = score_results(
        save('r.json', [record(1, HIT, 0.4)]), save('a.json', dataset), asked='all'
    )
    assert (metrics['AP'], metrics['AP_fpr0.1'], metrics['thr_fpr0.1']) == (-1, -1, 0.4)
    assert 'AP n/a' in format_scores(metrics)


def test_curve_by_hand(save):
    results = [record(1, HIT, 0.6), record(2, HIT, 0.9), record(2, HIT, 0.7), record(3, HIT, 0.5)]
    [run] = load_runs(
        save('results.json', results), ProbeSource(save('ann.json', one_cat(11))), asked='all'
    )
    curve = ap_against_fpr(run.answers, GroundTruth(run.data.dataset), [0, 0.1, 0.25, 2])
    assert curve == dict(
        target=[0, 0.1, 0.25, 2], thr=[0.9, 0.7, 0.5, 0], FPR=[0, 0.1, 0.2, 0.3], AP=[0, 0, 1, 1]
    )


def test_the_timing_job_agrees_with_hotcoco():
    job = runpy.run_path(Path(__file__).resolve().parents[2] / 'benchmarks/jobs/scoring.py')
    args = SimpleNamespace(images=40, classes=15, boxes=60, seed=0)
    ours, theirs = (build(args, None)()['ap'] for build in (job['ours'], job['PEERS']['hotcoco']))
    assert ours == pytest.approx(theirs, abs=1e-9) and len(set(ours)) == 5
