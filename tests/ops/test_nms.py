import pytest
import torch

from mmdet_ovext.ops.nms import class_nms

# The first two have an IoU of 0.8, and the last has no area.
BOXES = torch.tensor([[0.0, 0, 8, 1], [0, 0, 10, 1], [20, 0, 30, 1], [5, 5, 5, 5]])
SCORES = torch.tensor([0.25, 0.75, 0.5, 0.0])


@pytest.mark.parametrize(
    ('floor', 'iou', 'limit', 'expected'),
    [
        (-1, None, 9, [1, 2, 0, 3]),
        (-1, 0.7, 9, [1, 2, 3]),
        (0, 0.9, 9, [1, 2, 0]),
        (0, 0.9, 2, [1, 2]),
        (0.5, 0.7, 9, [1]),
        (0.75, 0.7, 9, []),
    ],
)
def test_selection(floor, iou, limit, expected):
    kept = class_nms(BOXES, SCORES, floor=floor, iou=iou, limit=limit)
    assert kept.tolist() == expected


def test_a_nan_is_not_hidden_by_the_floor():
    scores = torch.tensor([0, torch.nan, 0, 0])
    assert class_nms(BOXES, scores, floor=0.5, iou=0.5, limit=9).tolist() == [1]


def test_classes_do_not_suppress_each_other_and_each_has_its_limit():
    scores = torch.stack([SCORES, torch.tensor([0.9, 0.8, 0.3, 0.4])])
    assert class_nms(BOXES, scores, floor=0.1, iou=0.7, limit=2).tolist() == [1, 2, 4, 7]
