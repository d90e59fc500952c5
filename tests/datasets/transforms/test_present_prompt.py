import numpy as np
import pytest

from mmdet_ovext.datasets import SamplePresentPrompt

NAMES = ('cat', 'dog', 'car', 'boat', 'sheep')


def item(labels=(0, 2, 0, 4, -1), ignored=(3,)):
    """A cat, a car, another cat, a difficult sheep and an unknown box. x1 numbers the boxes."""
    return dict(
        text=NAMES,
        gt_bboxes=np.array([[i, 0, 9, 9] for i in range(len(labels))]),
        gt_bboxes_labels=np.array(labels),
        gt_ignore_flags=np.isin(np.arange(len(labels)), ignored),
    )


def draws(count=600, **options):
    np.random.seed(0)
    transform = SamplePresentPrompt(**options)
    return [transform(item()) for _ in range(count)]


def test_a_prompt_holds_a_present_class_and_keeps_exactly_its_boxes():
    results = draws()
    for result in results:
        named = {
            int(box[0]): result['text'][label]
            for box, label in zip(result['gt_bboxes'], result['gt_bboxes_labels'], strict=True)
        }
        truth = {0: 'cat', 1: 'car', 2: 'cat'}
        assert named == {box: name for box, name in truth.items() if name in result['text']} != {}
        assert 'sheep' not in result['text']  # there, but with no box to learn from
    assert len({result['text'] for result in results}) == 3 * 4
    with_absent = [bool({'dog', 'boat'} & set(result['text'])) for result in results]
    assert np.mean(with_absent) == pytest.approx(0.6, abs=0.06)


def test_renamed_classes_take_distinct_nouns_that_are_no_class():
    results = draws(rename_prob=0.3, held_out=('bird', 'cow'))
    words = [word for result in results for word in result['text']]
    assert np.mean([word not in NAMES for word in words]) == pytest.approx(0.3, abs=0.04)
    assert all(len(set(result['text'])) == len(result['text']) for result in results)

    nouns = {word for result in draws(rename_prob=1, held_out=('bird',)) for word in result['text']}
    assert len(nouns) > 400 and nouns.isdisjoint(NAMES)
    assert not any('bird' in noun for noun in nouns)


def test_an_image_with_nothing_to_find_is_passed_over():
    assert SamplePresentPrompt()(item(labels=(1, -1), ignored=(0,))) is None


def test_a_percentage_is_refused():
    with pytest.raises(ValueError, match='rename_prob must be between 0 and 1, got 30'):
        SamplePresentPrompt(rename_prob=30)
