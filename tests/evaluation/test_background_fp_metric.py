import json
import pickle
from functools import partial
from pathlib import Path

import mmdet
import numpy as np
import pytest
import torch
from mmdet.registry import DATASETS, METRICS

from mmdet_ovext.apis.scoring import score_results


@pytest.fixture
def problem(kit, save):
    rng = np.random.default_rng(0)
    dataset = kit.random_dataset(rng)
    return dataset, kit.random_results(rng, dataset), save('ann.json', dataset)


@pytest.fixture
def answer(kit, problem):
    """Return what a detector that finds the problem's results makes of a ProbingDataset."""
    _, results, path = problem

    def answer(**options):
        samples = []
        items = DATASETS.build(dict(type='ProbingDataset', ann_file=path, **options))
        for item in map(items.get_data_info, range(len(items))):
            asked = item['prompt_cat_ids']
            found = [r for r in results if r['image_id'] == item['img_id']]
            item['pred_instances'] = kit.predictions(
                [r for r in found if r['category_id'] in asked], asked
            )
            samples.append(dict(item, answered_per_class=True, ori_shape=(16, 16)))
        return samples

    return answer


def evaluate(samples, path, size=None, **options):
    metric = METRICS.build(dict(type='BackgroundFPMetric', ann_file=path, **options))
    metric.process(None, samples)
    assert len(metric.results) == len(samples)
    return metric.evaluate(size or len(samples))


def prefixed(metrics):
    return {f'bgfp/{key}': value for key, value in metrics.items()}


@pytest.mark.parametrize('options', [{}, dict(negatives_per_image=2, seed=3)])
def test_equals_scoring_the_same_boxes_from_a_file(options, problem, answer, save):
    _, results, path = problem
    expected = score_results(save('results.json', results), path, asked='all', **options)
    assert evaluate(answer(**options), path) == prefixed(expected)


def test_order_and_padding_of_ranks_do_not_matter(problem, answer):
    samples, path = answer(), problem[2]
    shuffled = [samples[index] for index in np.random.default_rng(0).permutation(len(samples))]
    assert evaluate([*shuffled, shuffled[0]], path, size=len(samples)) == evaluate(samples, path)


def test_subset_is_scored_as_a_data_set_of_its_own(problem, answer, save):
    dataset, results, path = problem
    kept = {image['id'] for image in dataset['images'][:9]}
    annotations = [box for box in dataset['annotations'] if box['image_id'] in kept]
    expected = partial(score_results, asked='all')(
        save('results.json', [r for r in results if r['image_id'] in kept]),
        save('part.json', dict(dataset, images=dataset['images'][:9], annotations=annotations)),
    )
    assert evaluate(answer(indices=9), path) == prefixed(expected)


def test_outfile_reads_back_to_the_same_numbers(problem, answer, tmp_path):
    samples, path = answer(), problem[2]
    for sample in samples:  # values that need every digit
        sample['pred_instances']['scores'] /= 3
        sample['pred_instances']['bboxes'] *= 1.01
    outfile = tmp_path / 'new/results.json'
    metrics = evaluate(samples, path, outfile=str(outfile))
    assert metrics == prefixed(score_results(outfile, path)) == evaluate(samples, path)


def test_outfile_never_replaces_the_annotations(problem):
    with pytest.raises(ValueError, match='could overwrite this input'):
        evaluate([], problem[2], outfile=problem[2])


def test_negative_prompts_keep_only_their_scores(problem, answer):
    sample = next(sample for sample in answer() if not any(sample['prompt_positive']))
    sample['pred_instances'] = dict(
        bboxes=torch.ones(1500, 4), scores=torch.rand(1500), labels=torch.arange(1500) % 5
    )
    metric = METRICS.build(dict(type='BackgroundFPMetric', ann_file=problem[2]))
    metric.process(None, [sample])
    assert len(pickle.dumps(metric.results)) < 1500 * 9


def test_mmdets_offline_script_scores_dumped_samples(problem, answer, run_tool, tmp_path):
    samples, path = answer(), problem[2]
    (tmp_path / 'dump.pkl').write_bytes(pickle.dumps(samples))
    (tmp_path / 'config.py').write_text(
        "custom_imports = dict(imports=['mmdet_ovext'])\n"
        f"test_dataloader = dict(dataset=dict(type='ProbingDataset', ann_file={path!r}))\n"
        f"val_evaluator = dict(type='BackgroundFPMetric', ann_file={path!r})\n"
    )
    script = Path(mmdet.__file__).parent / '.mim/tools/analysis_tools/eval_metric.py'
    output = run_tool(script, tmp_path / 'config.py', tmp_path / 'dump.pkl').stdout
    assert str(evaluate(samples, path)) in output
    assert '| FPR <= 0.05' in output


def set_first(key, value):
    return lambda sample: sample['pred_instances'][key][:1].copy_(torch.tensor(value))


@pytest.mark.parametrize(
    ('spoil', 'message'),
    [
        (lambda s: s.pop('answered_per_class'), 'does not ask one class per prompt'),
        (lambda s: s.pop('prompt_cat_ids'), "needs 'prompt_cat_ids'.*ProbingDataset"),
        (lambda s: s.update(img_id=999), r'ann\.json: image 999.*unknown image id'),
        (lambda s: s.update(ori_shape=(16, 20)), 'is 20 x 16 pixels, but annotated as 16 x 16'),
        (lambda s: s.update(prompt_cat_ids=(99, 2, 30, 0, 11)), 'unknown category id 99'),
        (lambda s: s.update(prompt_positive=(True,) * 5), 'dataset disagrees'),
        (
            set_first('scores', float('nan')),
            r'ann\.json: image \d+ \(\d+\.jpg\).*NaN or inf.* score',
        ),
        (set_first('bboxes', [0, 0, float('inf'), 1]), 'infinite box'),
        (set_first('bboxes', [5, 0, 4, 1]), 'negative size'),
        (set_first('labels', 5), 'label outside the 5 classes'),
        (set_first('labels', -1), 'label outside the 5 classes'),
    ],
)
def test_bad_sample_is_one_clear_error(spoil, message, problem, answer):
    sample = next(sample for sample in answer() if len(sample['pred_instances']['scores']))
    spoil(sample)
    with pytest.raises(ValueError, match=message):
        evaluate([sample], problem[2])


def test_repeated_image_is_an_error(problem, answer):
    with pytest.raises(ValueError, match='was tested 2 times'):
        evaluate(answer() * 2, problem[2])


def test_each_pope_split_scores_as_if_it_ran_alone(shared, kit, save):
    root = shared / 'pope'
    path = root / 'instances_val2014_3.json'
    results = kit.random_results(np.random.default_rng(0), json.loads(path.read_text()))
    options = dict(data_root=str(root), data_prefix=dict(img='val2014'), available_only=True)
    items = DATASETS.build(dict(type='ProbingDataset', ann_file=path.name, pope='.', **options))
    metric = METRICS.build(dict(type='BackgroundFPMetric'))
    metric.dataset_meta = items.metainfo
    for item in map(items.get_data_info, range(len(items))):
        image_id, asked = item['img_id'], item['prompt_cat_ids']
        results += [
            dict(image_id=image_id, category_id=c, bbox=[0] * 4, score=c / 128) for c in asked
        ]
        found = [r for r in results if r['image_id'] == image_id and r['category_id'] in asked]
        item.update(pred_instances=kit.predictions(found, asked), answered_per_class=True)
        metric.process(None, [item])
    metrics = metric.evaluate(3)

    def score(pope):
        file = save('results.json', results)
        return score_results(file, path, pope=[pope], images=root / 'val2014', available_only=True)

    assert metrics == prefixed(score(root))
    assert metrics['bgfp/negative_prompts'] > 9 and metrics['bgfp/AP'] > 0
    for split in ('random', 'popular', 'adversarial'):
        alone = {k: v for k, v in score(root / f'coco_pope_{split}.json').items() if '/' not in k}
        assert alone['negative_prompts'] == 9
        assert {key: metrics[f'bgfp/{split}/{key}'] for key in alone} == alone
