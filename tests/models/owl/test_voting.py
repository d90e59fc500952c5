import torch
from torch.testing import assert_close

from mmdet_ovext.models.owl.voting import vote_boxes, voters

# The first two have an IoU of 0.8, and the last has no area.
BOXES = torch.tensor([[0.0, 0, 8, 1], [0, 0, 10, 1], [20, 0, 30, 1], [5, 5, 5, 5]])
SCORES = torch.tensor([0.25, 0.75, 0.5, 0.0])


def test_overlapping_boxes_vote_by_score():
    expected = BOXES.clone()
    expected[:2, 2] = 0.25 * 8 + 0.75 * 10
    assert_close(vote_boxes(BOXES, SCORES, voters(BOXES, 0.7)), expected)
    assert_close(vote_boxes(BOXES, SCORES, voters(BOXES, 0.9)), BOXES)
