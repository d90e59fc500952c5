import pytest

from mmdet_ovext.apis.pseudo_labels.photos import known_objects
from mmdet_ovext.apis.pseudo_labels.report import score_labels, score_rounds
from mmdet_ovext.formats.pseudo_labels import UnknownBox
from ovext.commands.pseudo_label import describe_report

DATASET = dict(
    images=[dict(id=i) for i in (1, 2, 3)],
    categories=[dict(id=1, name='cat'), dict(id=2, name='cow')],
    annotations=[
        dict(image_id=1, category_id=2, bbox=[0, 0, 10, 10], iscrowd=0),
        dict(image_id=1, category_id=2, bbox=[20, 0, 10, 10], iscrowd=0),
        dict(image_id=2, category_id=2, bbox=[0, 0, 10, 10], iscrowd=0),
        dict(image_id=2, category_id=2, bbox=[20, 0, 10, 10], iscrowd=1),
        dict(image_id=3, category_id=1, bbox=[0, 0, 10, 10], iscrowd=0),
    ],
)
LABELS = [
    UnknownBox(1, [0, 0, 10, 8], 0.9),  # tight
    UnknownBox(1, [20, 0, 30, 5], 0.3),  # just a hit
    UnknownBox(2, [20, 0, 30, 10], 0.8),  # real, but a crowd is not there to be recalled
    UnknownBox(2, [0, 0, 10, 3], 1.0),  # neither real nor background
    UnknownBox(3, [20, 0, 30, 10], 0.5),  # background
]


def test_figures_by_hand():
    scores = score_labels(LABELS, DATASET, ['cow'])
    counts = dict(boxes=5, novel_objects=3, real_boxes=3, background_boxes=1)
    shares = dict(recall=2 / 3, recall_75=1 / 3, precision=3 / 5, auc=2 / 3)
    assert scores == pytest.approx(dict(boxes_per_image=5 / 3, **counts, **shares))
    aucs = dict(base=0.9, novel=None)
    report = dict(rounds=[dict(round=1, **scores)], auc_against_random_boxes=aucs)
    _, row, last = describe_report(report).splitlines()
    assert row.split() == ['1', '5', '1.667', '0.667', '0.333', '0.600', '0.667']
    assert last.endswith('base objects 0.900, novel -')


def test_ar50_counts_all_objects_and_the_base_boxes_too():
    images = [dict(x, file_name='a.jpg', width=40, height=40) for x in DATASET['images']]
    known = known_objects(dict(DATASET, images=images), ['cat'], 'train.json')
    report = score_rounds({1: LABELS[:1], 2: LABELS}, DATASET, known, ['cow'])
    assert report['ar50_without_labels'] == 1 / 4  # the cat, of it and three cows
    assert [row['ar50'] for row in report['rounds']] == [2 / 4, 3 / 4]
    *_, row, last = describe_report(report).splitlines()
    assert row.endswith('0.750') and last.endswith('They alone give 0.250.')
    assert list(score_rounds({1: LABELS}, DATASET, known, [])) == ['rounds']


def test_without_labels_or_without_novel_objects():
    scores = score_labels([], DATASET, ['cow'])
    assert (scores['recall'], scores['precision'], scores['auc']) == (0, None, None)
    assert score_labels(LABELS, DATASET, []) == dict(boxes=5, boxes_per_image=5 / 3)
