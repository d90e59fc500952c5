import pytest
import torch
from mmdet.structures import DetDataSample

from mmdet_ovext.models.ov_dquo.scoring import select_detections, to_pixels


def test_nms_is_per_class_and_the_cap_comes_after_it():
    boxes = torch.tensor([[0, 0, 0.5, 0.5], [0, 0, 0.5, 0.4], [0.6, 0.6, 1, 1]])
    scores = torch.tensor([[0.9, 0.0005], [0.8, 0.3], [0.2, 0.1]])
    kept = select_detections(boxes, scores, score_thr=0.001, iou_thr=0.5, max_boxes=3)
    assert kept.scores.tolist() == pytest.approx([0.9, 0.3, 0.2])
    assert kept.labels.tolist() == [0, 1, 0]
    assert torch.equal(kept.bboxes, boxes)


def test_boxes_of_a_resized_and_padded_input_return_to_the_original():
    meta = dict(ori_shape=(50, 200), img_shape=(100, 100), scale_factor=(0.5, 0.4))
    sample, boxes = DetDataSample(metainfo=meta), torch.tensor([[-0.25, 0.125, 0.5, 0.5]])
    assert to_pixels(boxes, sample, False, False).tolist() == [[-25, 12.5, 50, 50]]
    assert to_pixels(boxes, sample, True, False).tolist() == [[-50, 31.25, 100, 125]]
    assert to_pixels(boxes, sample, True, True).tolist() == [[0, 31.25, 100, 50]]
