import pytest
import torch
from mmengine import Config

from mmdet_ovext import config_path
from mmdet_ovext.models.open_world import ProposalFilter

SETTINGS = dict(
    min_area=0.01,
    max_area=0.9,
    max_aspect=4,
    max_known_iou=0.5,
    max_inside_known=0.8,
    known_iou_power=0,
    nms_iou=0.4,
    max_per_image=3,
)


def keep(boxes, scores=None, known=(), **settings):
    """Filter on an image of 200 x 100."""
    boxes, known = (torch.tensor(x, dtype=torch.float32).reshape(-1, 4) for x in (boxes, known))
    scores = torch.ones(len(boxes)) if scores is None else torch.tensor(scores)
    kept = ProposalFilter(**{**SETTINGS, **settings})(boxes, scores, known, (200, 100))
    return tuple(x.tolist() for x in kept)


@pytest.mark.parametrize(
    ('inside', 'outside'),
    [
        pytest.param([0, 0, 20, 11], [0, 0, 20, 9], id='small'),
        pytest.param([0, 0, 178, 100], [0, 0, 182, 100], id='large'),
        pytest.param([0, 0, 80, 20], [0, 0, 81, 20], id='wide'),
        pytest.param([0, 0, 20, 80], [0, 0, 20, 81], id='tall'),
        pytest.param([150, 20, 200, 70], [130, 20, 180, 70], id='on a known box'),
        pytest.param([165, 30, 185, 50], [163, 30, 183, 50], id='part of a known box'),
    ],
)
def test_each_limit(inside, outside):
    known = [[120, 20, 180, 70]]
    assert keep([inside], known=known)[0] == [inside]
    assert keep([outside], known=known)[0] == []


def test_a_box_around_a_known_one_stays_with_a_lower_score():
    around, apart, known = [0, 0, 100, 100], [120, 0, 180, 60], [[0, 0, 60, 60]]  # IoU 0.36
    boxes, scores = keep([around, apart], [0.9, 0.8], known, known_iou_power=0.5)
    assert boxes == [apart, around]
    assert scores == pytest.approx([0.8, 0.9 * 0.8])


def test_repeats_go_before_the_cap_and_a_dropped_box_suppresses_nothing():
    boxes = [[0, 0, 40, 40], [2, 0, 42, 40], [100, 0, 140, 40], [110, 0, 150, 40], [50, 50, 90, 90]]
    found, _ = keep(boxes, [0.8, 0.7, 0.9, 0.6, 0.5], [[90, 0, 130, 40]], max_per_image=2)
    assert found == [boxes[0], boxes[3]]


def test_boxes_are_clipped_and_need_an_area():
    boxes = [[-9, 60, 50, 130], [300, 0, 350, 50], [5, 5, 5, 5]]
    assert keep(boxes, min_area=0)[0] == [[0, 60, 50, 100]]
    assert keep([]) == ([], [])


def test_by_default_a_box_that_is_mostly_a_labelled_object_is_not_unknown():
    config = Config.fromfile(config_path('open_world/oln-mini_clip-r50_ov-voc.py'))
    settings = dict(config.pseudo_labels.filter, nms_iou=1, max_per_image=9)
    animal, around, astride = [40, 20, 120, 80], [20, 0, 140, 100], [90, 20, 140, 70]
    beside = [110, 40, 170, 100]
    assert keep([around, astride, beside], known=[animal], **settings)[0] == [beside]
    rider, motorbike = [80, 0, 120, 60], [40, 30, 160, 100]
    assert keep([motorbike], known=[rider], **settings)[0] == [motorbike]


def test_a_small_object_on_a_known_one_can_be_spared():
    table, cup, half = [0, 0, 100, 100], [10, 10, 40, 40], [50, 50, 90, 90]  # IoUs 0.09 and 0.16
    assert keep([cup, half], known=[table])[0] == []
    assert keep([cup, half], known=[table], min_part_iou=0.1)[0] == [cup]
    assert keep([cup], known=[table, [5, 5, 55, 55]], min_part_iou=0.1)[0] == []  # part of another
