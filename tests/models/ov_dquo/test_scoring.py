import pytest
import torch
from torchvision.ops import batched_nms

from mmdet_ovext.models.ov_dquo.scoring import select_detections, vote


def test_nms_is_per_class_and_the_cap_comes_after_it():
    boxes = torch.tensor([[0, 0, 0.5, 0.5], [0, 0, 0.5, 0.4], [0.6, 0.6, 1, 1]])
    scores = torch.tensor([[0.9, 0.0005], [0.8, 0.3], [0.2, 0.1]])
    kept = select_detections(boxes, scores, score_thr=0.001, iou_thr=0.5, max_boxes=3)
    assert kept.scores.tolist() == pytest.approx([0.9, 0.3, 0.2])
    assert kept.labels.tolist() == [0, 1, 0]
    assert torch.equal(kept.bboxes, boxes)


def test_a_kept_box_moves_to_the_weighted_mean_of_its_close_neighbours():
    boxes = torch.tensor([[0, 0, 1, 1], [0, 0, 1, 0.8], [0, 0, 1, 0.5], [0.3, 0.3, 0.3, 0.4]])
    scores = torch.tensor([[0.3, 0.1, 0.2, 0.2], [0.1, 0.1, 0.1, 0.1]])
    with torch.autocast('cpu', dtype=torch.bfloat16):
        voted = vote(boxes[[0, 3]], boxes, scores, 0.6)
    torch.testing.assert_close(voted, torch.tensor([[0, 0, 1, 0.95], [0.3, 0.3, 0.3, 0.4]]))


@pytest.mark.parametrize('max_boxes', [1, 6, 1000])
@pytest.mark.parametrize('room', [0.1, 0.5, 5])
def test_it_equals_nms_on_all_pairs(room, max_boxes):
    torch.manual_seed(0)
    corners, scores = room * torch.rand(80, 2), torch.rand(80, 3)
    boxes = torch.cat([corners, corners + 1], dim=1)
    kept = select_detections(boxes, scores, score_thr=0, iou_thr=0.5, max_boxes=max_boxes)
    pairs = boxes.repeat_interleave(3, dim=0), scores.flatten(), torch.arange(3).repeat(80)
    expected = batched_nms(*pairs, 0.5)[:max_boxes]
    for actual, field in zip((kept.bboxes, kept.scores, kept.labels), pairs, strict=True):
        assert torch.equal(actual, field[expected])
