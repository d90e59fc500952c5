import json

import pytest

from mmdet_ovext.apis.scoring import score_results

BOX = [0, 0, 10, 10]


def annotations():
    """A cat in a.jpg, a dog in b.jpg and in c.jpg."""
    return dict(
        images=[
            dict(id=index, file_name=f'{name}.jpg', width=20, height=10)
            for index, name in enumerate('abc', start=1)
        ],
        categories=[dict(id=1, name='cat'), dict(id=2, name='dog'), dict(id=3, name='bus')],
        annotations=[dict(id=i, image_id=i, category_id=min(i, 2), bbox=BOX) for i in (1, 2, 3)],
    )


def detections():
    """As ``ovext detect`` writes them: every id is valid in the annotations, and wrong there."""
    return dict(
        info=dict(format_version=1, settings=dict(per_class=True, score_thr=0.0)),
        images=[
            dict(id=1, file_name='photos/b.jpg', width=20, height=10),
            dict(id=2, file_name='C:\\photos\\a.jpg', width=20, height=10),
        ],
        categories=[dict(id=1, name='dog'), dict(id=2, name='cat')],
        annotations=[
            dict(id=1, image_id=1, category_id=1, bbox=BOX, score=0.9),
            dict(id=2, image_id=1, category_id=2, bbox=BOX, score=0.4),
        ],
    )


@pytest.fixture
def score(tmp_path):
    def score(results, dataset=None):
        (tmp_path / 'results.json').write_text(json.dumps(results), encoding='utf-8-sig')
        (tmp_path / 'ann.json').write_text(json.dumps(dataset or annotations()))
        return score_results(tmp_path / 'results.json', tmp_path / 'ann.json', asked='all')

    return score


def test_string_image_ids(score):
    dataset = dict(annotations(), images=[dict(id='a'), dict(id='b')])
    dataset['annotations'] = [dict(image_id='b', category_id=2, bbox=BOX)]
    metrics = score([dict(image_id='b', category_id=2, bbox=BOX, score=1)], dataset)
    assert (metrics['AP'], metrics['negative_prompts']) == (pytest.approx(1), 5)


@pytest.mark.parametrize(
    ('change', 'message'),
    [
        (dict(image_id=4), r'unknown image_id 4: .*ann\.json'),
        (dict(category_id=0), r'unknown category_id 0: .*ann\.json'),
        (dict(score=float('nan')), "'score' must be a finite number.*got nan"),
        (dict(score=None), "'score' must be a finite number"),
        (dict(bbox=[0, 0, -1, 1]), "'bbox' must be"),
    ],
)
def test_bad_record_is_named(change, message, score):
    good = dict(image_id=1, category_id=1, bbox=BOX, score=0.5)
    with pytest.raises(ValueError, match=rf'results\.json: results\[1\]: {message}'):
        score([good, {**good, **change}])


def test_no_negative_prompt(score):
    dataset = {key: records[:1] for key, records in annotations().items()}
    with pytest.raises(ValueError, match=r'ann\.json: no negative prompt'):
        score([], dataset)


def test_annotations_given_as_results(score):
    with pytest.raises(ValueError, match=r"results\.json: annotations\[0\]: 'score' is missing"):
        score(annotations())


def test_detect_output_is_mapped_by_name_and_scored_on_what_it_covers(score):
    metrics = score(detections())
    expected = {'images': 2, 'negative_prompts': 2, 'AP': 0.5, 'thr_fpr0.25': 0.4}
    assert {key: metrics[key] for key in expected} == pytest.approx(expected)


@pytest.mark.parametrize(
    ('spoil', 'message'),
    [
        (lambda d: d['images'][0].update(file_name='bb.jpg'), 'file_name of 0 images'),
        (lambda d: d['images'][0].update(file_name='other/a.jpg'), 'both match image 1'),
        (lambda d: d['images'][0].update(width=40), 'has another size'),
        (lambda d: d['categories'][0].update(name='puppy'), "unknown class 'puppy'"),
        (lambda d: d.update(info=dict(format_version=3), images=0), 'version 3; this reads 1 to 2'),
        (lambda d: d['info']['settings'].update(per_class=False), 'in one prompt.*--per-class'),
        (lambda d: d['info']['settings'].update(score_thr=0.3), '0.3 were dropped.*--score-thr 0'),
    ],
)
def test_detect_output_that_does_not_fit_is_refused(spoil, message, score):
    content = detections()
    spoil(content)
    with pytest.raises(ValueError, match=message):
        score(content)
