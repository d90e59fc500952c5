import pytest
import torch

from mmdet_ovext.evaluation.recall import ProposalRecallMetric, auc, best_ious, share


def test_auc_counts_pairs_and_halves_ties():
    assert auc([0.9, 0.5, 0.1], [0.5, 0.2]) == pytest.approx((2 + 1.5 + 0) / 6)
    assert auc([], [0.5]) is auc([0.5], []) is share([]) is None


def test_best_ious_by_hand():
    boxes = [[0, 0, 10, 10], [50, 50, 60, 60]]
    assert best_ious(boxes, [[0, 0, 10, 5], [0, 0, 10, 40]]).tolist() == [0.5, 0]
    assert best_ious(boxes, []).tolist() == [0, 0]
    assert best_ious([], boxes).tolist() == []


def sample(objects, labels, boxes, scores):
    objects, boxes = (torch.tensor(x, dtype=torch.float32).reshape(-1, 4) for x in (objects, boxes))
    return dict(
        gt_instances=dict(bboxes=objects, labels=torch.tensor(labels, dtype=torch.long)),
        pred_instances=dict(bboxes=boxes, scores=torch.tensor(scores)),
    )


def test_recall_by_split_and_number_of_boxes():
    metric = ProposalRecallMetric(top=(1, 2))
    metric.dataset_meta = dict(classes=('cat', 'cow'), novel_classes=('cow',))
    left, right = [0, 0, 10, 10], [20, 0, 30, 10]
    samples = [
        sample([left, right], [0, 1], [right, left], [0.4, 0.9]),
        sample([left], [1], [], []),
        sample([], [], [left], [0.9]),
    ]
    metric.process({}, samples)
    recalls = {'base@1': 1, 'base@2': 1, 'novel@1': 0, 'novel@2': 0.5}
    assert metric.evaluate(3) == {f'recall/{key}': value for key, value in recalls.items()}
