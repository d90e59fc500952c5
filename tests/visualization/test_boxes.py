import numpy as np
import pytest
import torch
from mmengine.structures import InstanceData
from scipy import ndimage

from mmdet_ovext.visualization.boxes import class_color, draw_detections

GREY = 90


def draw(width, height, boxes, names):
    instances = InstanceData(
        bboxes=torch.tensor(boxes, dtype=torch.float32).view(-1, 4),
        scores=torch.full([len(boxes)], 0.5),
        labels=torch.arange(len(boxes)),
        label_names=names,
    )
    return np.asarray(draw_detections(np.full((height, width, 3), GREY, np.uint8), instances))


def ink(picture):
    """The mask of the black text."""
    return picture.max(-1) < GREY - 10


def test_no_boxes_gives_the_photo_in_rgb():
    bgr = np.random.default_rng(0).integers(256, size=(40, 300, 3), dtype=np.uint8)
    nothing = InstanceData(
        bboxes=torch.zeros(0, 4), scores=torch.zeros(0), labels=torch.zeros(0), label_names=[]
    )
    assert np.array_equal(draw_detections(bgr, nothing), bgr[..., ::-1])


def test_the_outline_is_on_the_box_and_the_inside_is_untouched():
    picture = draw(400, 300, [[100, 80, 300, 200]], ['cat'])
    for x, y in [(100, 140), (300, 140), (250, 80), (250, 200)]:
        assert tuple(picture[y, x]) == class_color(0)
    assert (picture[85:195, 105:295] == GREY).all() and (picture[201:] == GREY).all()


@pytest.mark.parametrize('width, height, zoom', [(32, 24, 8), (640, 480, 1), (4000, 3000, 1)])
def test_text_is_legible_at_any_size_even_for_a_box_at_the_edge(width, height, zoom):
    picture = draw(width, height, [[width - 2, 0, width, height]], ['Traffic light'])
    assert picture.shape == (zoom * height, zoom * width, 3)
    rows, columns = np.where(ink(picture))
    assert np.ptp(rows) >= max(9, picture.shape[0] / 50)
    assert np.ptp(columns) > 6 * np.ptp(rows)  # all of it is inside the picture


def test_tags_of_equal_boxes_do_not_cover_each_other():
    box = [100, 0, 300, 200]
    one, three = (ink(draw(400, 300, [box] * n, ['cat'] * n)) for n in (1, 3))
    assert [ndimage.label(mask.any(1))[1] for mask in (one, three)] == [1, 3]  # lines of text


@pytest.mark.parametrize('name', [r'$\frac{$', 'two\nlines', 'crème brûlée', 'W' * 500])
def test_any_name_is_one_line_of_plain_text(name):
    rows, columns = np.where(ink(draw(300, 200, [[50, 100, 80, 150]], [name])))
    assert 8 <= np.ptp(rows) <= 14 and columns.max() < 299
