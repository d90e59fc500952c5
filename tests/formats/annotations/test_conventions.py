import json

import pytest

from mmdet_ovext.formats import read_annotations
from mmdet_ovext.formats.annotations.conventions import check_convention

BOXES = [[210, 168, 150, 103], [20, 30, 70, 87], [300, 5, 90, 280], [0, 0, 400, 300]] * 3


@pytest.fixture
def read(tmp_path):
    def read(boxes, areas=None):
        dataset = dict(
            images=[dict(id=1, file_name='a.jpg', width=400, height=300)],
            categories=[dict(id=1, name='cat'), dict(id=2, name='no box')],
            annotations=[
                dict(image_id=1, category_id=1, bbox=box, area=areas and areas[i])
                for i, box in enumerate(boxes)
            ],
        )
        (tmp_path / 'a.json').write_text(json.dumps(dataset))
        return [box['bbox'] for box in read_annotations(tmp_path / 'a.json')['annotations']]

    return read


@pytest.mark.parametrize(
    'convert, message',
    [
        (lambda x, y, w, h: [x / 400, y / 300, w / 400, h / 300], 'normalised, as fractions'),
        (lambda x, y, w, h: [x / 4, y / 3, w / 4, h / 3], 'normalised, as percentages'),
        (lambda x, y, w, h: [x, y, x + w, y + h], r'corners \(xyxy\)'),
        (lambda x, y, w, h: [x + w / 2, y + h / 2, w, h], r'centred \(cxcywh\)'),
        (lambda x, y, w, h: [y, x, h, w], 'x and y may be swapped'),
        (lambda x, y, w, h: [4 * x, 4 * y, 4 * w, 4 * h], 'resized after labelling'),
    ],
)
def test_another_convention_is_named(read, convert, message):
    with pytest.raises(ValueError, match=rf'a\.json: its boxes, such as .*{message}'):
        read([convert(*box) for box in BOXES])


@pytest.mark.parametrize(
    'convert, stray, message',
    [
        (lambda x, y, w, h: [x / 400, y / 300, w / 400, h / 300], [0, 0, 1.2, 1], 'fractions'),
        (lambda x, y, w, h: [x / 4, y / 3, w / 4, h / 3], [50, 50, 70, 20], 'percentages'),
        (lambda x, y, w, h: [x, y, x + w, y + h], [300, 200, 450, 290], 'xyxy'),
        (lambda x, y, w, h: [x, y, x + w, y + h], [300, 200, 250, 290], 'xyxy'),
        (lambda x, y, w, h: [x + w / 2, y + h / 2, w, h], [10, 10, 90, 90], 'cxcywh'),
    ],
)
@pytest.mark.parametrize('copies', [1, 20])
def test_stray_boxes_do_not_hide_a_convention(read, convert, stray, message, copies):
    with pytest.raises(ValueError, match=message):
        read([*(convert(*box) for box in BOXES), stray] * copies)


@pytest.mark.parametrize(
    'name',
    [
        'coco/annotations/instances_train2017.json',
        'coco_scoring/instances_val2014_100.json',
        'coco_val/val.json',
        'lvis/lvis_val_100.json',
        'voc07/train.json',
        'blood_cells',
    ],
)
def test_real_boxes_are_kept(shared, name):
    check_convention(read_annotations(shared / name, with_files=False), name)


def test_areas_give_away_corners_that_would_fit_the_picture(read):
    assert read([[10, 20, 50, 60]], [50 * 60]) == [[10, 20, 50, 60]]
    with pytest.raises(ValueError, match='xyxy'):
        read([[10, 20, 50, 60]], [40 * 40])


@pytest.mark.parametrize(
    'boxes',
    [
        [],
        BOXES,
        [[0.2, 0.3, 0.5, 0.4], [200, 100, 0.5, 0]],  # tiny
        [[100, 100, 303, 204], [50, 20, 352, 283], [90, 90, 315, 100]],  # overhanging a little
        [[-30, 50, 80, 300], [370, 200, 60, 150], [350, 10, 80, 90], *BOXES],  # amodal
        [[380, 90, 40, 40], [-20, 90, 40, 40]] * 2 + [[90, 90, 40, 40]] * 26,  # amodal and small
        [[0, 0, 0, 0]] * 20 + [[9.5, 9, 200, 9]],  # placeholders
        [[5, 5, 390, 290]] * 50,  # portraits, which would be valid corners too
    ],
)
def test_odd_but_true_boxes_are_kept(read, boxes):
    assert read(boxes) == boxes
