import pytest
import torch

from mmdet_ovext.models.ov_dquo.scoring import select_detections


def test_nms_is_per_class_and_the_cap_comes_after_it():
    boxes = torch.tensor([[0, 0, 0.5, 0.5], [0, 0, 0.5, 0.4], [0.6, 0.6, 1, 1]])
    scores = torch.tensor([[0.9, 0.0005], [0.8, 0.3], [0.2, 0.1]])
    kept = select_detections(boxes, scores, score_thr=0.001, iou_thr=0.5, max_boxes=3)
    assert kept.scores.tolist() == pytest.approx([0.9, 0.3, 0.2])
    assert kept.labels.tolist() == [0, 1, 0]
    assert torch.equal(kept.bboxes, boxes)
