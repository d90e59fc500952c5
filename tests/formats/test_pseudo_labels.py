import json

import pytest

from mmdet_ovext.formats.pseudo_labels import (
    Proposal,
    UnknownBox,
    read_proposals,
    read_pseudo_labels,
    write_proposals,
    write_pseudo_labels,
)


def test_labels_are_written_as_the_authors_list(tmp_path):
    path, box = tmp_path / 'pseudo.json', UnknownBox(7, [1.5, 2, 11.5, 22], 0.25)
    write_pseudo_labels(path, [box])
    fixed = dict(category_id=-1, pseudo=1, iscrowd=0)
    assert json.loads(path.read_bytes()) == [
        dict(image_id=7, bbox=[1.5, 2, 10, 20], area=200, weight=0.25, **fixed)
    ]
    assert read_pseudo_labels(path, {7}, 'train.json') == [box]


def test_proposals_survive_a_file_and_an_editor(tmp_path):
    path, boxes = tmp_path / 'boxes.json', [Proposal('a', [1, 2, 4, 8], 0.123456789)]
    write_proposals(path, boxes)
    assert read_proposals(path, {'a'}, 'train.json') == boxes
    path.write_text(path.read_text().replace(', ', ',\r\n'), 'utf-8-sig')
    assert read_proposals(path, {'a'}, 'train.json') == boxes


@pytest.mark.parametrize(
    ('change', 'message'),
    [
        (dict(image_id=8), 'unknown image_id 8: it is not among the images of train.json'),
        (dict(score=None), "'score' must be a number"),
        (dict(score=-1), "'score' must be a number"),
        (dict(bbox=[0, 0, 5]), "'bbox' must be"),
    ],
)
def test_a_bad_proposal_is_named(tmp_path, change, message):
    good = dict(image_id=7, category_id=1, bbox=[0, 0, 5, 5], score=0.5, segmentation={})
    (tmp_path / 'seeds.json').write_text(json.dumps([good, {**good, **change}]))
    with pytest.raises(ValueError, match=rf'seeds\.json: boxes\[1\]: {message}'):
        read_proposals(tmp_path / 'seeds.json', {7}, 'train.json')
