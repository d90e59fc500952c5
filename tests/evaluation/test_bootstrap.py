"""Weighting the prompts equals scoring a data set in which images really repeat."""

from dataclasses import replace

import numpy as np
import pytest

from mmdet_ovext.apis.runs import load_runs
from mmdet_ovext.evaluation import GroundTruth, background_fp_metrics
from mmdet_ovext.evaluation.background_fp import AP_KEYS
from mmdet_ovext.evaluation.bootstrap import bootstrap_ap, interval, lucky_gain, resample_images
from mmdet_ovext.formats import Answer, ProbeSource


@pytest.mark.parametrize('seed', range(4))
def test_resample_equals_copying_the_images(seed, kit, save):
    rng = np.random.default_rng(seed)
    dataset = kit.random_dataset(rng, lvis=seed % 2)
    results = kit.random_results(rng, dataset, levels=2**40)
    [run] = load_runs(
        save('results.json', results), ProbeSource(save('ann.json', dataset)), asked='all'
    )
    image_ids = sorted({answer.image_id for answer in run.answers})

    for index, figures in enumerate(bootstrap_ap(run.answers, GroundTruth(dataset), 5)):
        counts = resample_images(len(image_ids), index)
        drawn = list(enumerate(np.repeat(image_ids, counts)))
        assert len(drawn) == len(image_ids) and counts.max() > 1
        images, boxes, answers = [], [], []
        for new, old in drawn:
            images += [dict(image, id=new) for image in dataset['images'] if image['id'] == old]
            boxes += [dict(b, image_id=new) for b in dataset['annotations'] if b['image_id'] == old]
            answers += [replace(a, image_id=new) for a in run.answers if a.image_id == old]
        truth = GroundTruth(dict(dataset, images=images, annotations=boxes))
        metrics = background_fp_metrics(answers, truth)
        assert figures == pytest.approx([metrics[key] for key in AP_KEYS], abs=1e-9)


def test_resamples_without_an_object_are_left_out_of_the_interval():
    box = dict(image_id=1, category_id=1, bbox=[0, 0, 5, 5], iscrowd=0)
    truth = GroundTruth(dict(images=[dict(id=1), dict(id=2)], categories=[], annotations=[box]))
    answers = [Answer.from_rows(1, 1, [0, 0, 5, 5, 0.5]), Answer.from_rows(2, 1, [0, 0, 5, 5, 0.9])]
    figures = bootstrap_ap(answers, truth, 40)
    outcomes = {0: np.nan, 1: 0, 2: 1}  # by the copies of image 1: with two, no box is false
    expected = [outcomes[resample_images(2, index)[0]] for index in range(40)]
    np.testing.assert_array_equal(figures[:, 0], expected)
    assert interval(figures[:, -1]) == [1, 1]
    assert interval(np.full(3, np.nan)) is None


def test_interval_holds_the_middle_95_percent():
    assert interval(np.arange(1001.0)) == pytest.approx([25, 975])


def test_luck_grows_with_the_number_of_candidates():
    noise = np.random.default_rng(0).standard_normal((20_000, 36))
    assert lucky_gain(np.zeros(1), noise[:, :1]) == pytest.approx(1.645, abs=0.05)
    assert lucky_gain(np.full(36, 7), noise + 7) == pytest.approx(2.98, abs=0.05)  # 0.95 ** (1/36)
