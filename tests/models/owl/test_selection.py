import pytest
import torch
from torch.testing import assert_close

from mmdet_ovext.models.owl.selection import select_tokens, vote_boxes, voters

# The first two have an IoU of 0.8, and the last has no area.
BOXES = torch.tensor([[0.0, 0, 8, 1], [0, 0, 10, 1], [20, 0, 30, 1], [5, 5, 5, 5]])
SCORES = torch.tensor([0.25, 0.75, 0.5, 0.0])


@pytest.mark.parametrize(
    ('floor', 'nms_iou', 'limit', 'expected'),
    [
        (-1, None, 9, [1, 2, 0, 3]),
        (-1, 0.7, 9, [1, 2, 3]),
        (0, 0.9, 9, [1, 2, 0]),
        (0, 0.9, 2, [1, 2]),
        (0.5, 0.7, 9, [1]),
        (0.75, 0.7, 9, []),
    ],
)
def test_selection(floor, nms_iou, limit, expected):
    kept = select_tokens(BOXES, SCORES, floor=floor, nms_iou=nms_iou, limit=limit)
    assert kept.tolist() == expected


def test_a_nan_is_not_hidden_by_the_floor():
    scores = torch.tensor([0, torch.nan, 0, 0])
    assert select_tokens(BOXES, scores, floor=0.5, nms_iou=0.5, limit=9).tolist() == [1]


def test_overlapping_boxes_vote_by_score():
    expected = BOXES.clone()
    expected[:2, 2] = 0.25 * 8 + 0.75 * 10
    assert_close(vote_boxes(BOXES, SCORES, voters(BOXES, 0.7)), expected)
    assert_close(vote_boxes(BOXES, SCORES, voters(BOXES, 0.9)), BOXES)
