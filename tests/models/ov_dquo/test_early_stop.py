import pytest
import torch
from torch.testing import assert_close

from mmdet_ovext.models.ov_dquo import early_stop
from mmdet_ovext.models.ov_dquo.scoring import select_detections, vote


def run(boxes, match, probabilities, **rules):
    """Return the answers, and how often each box was named."""
    asked = torch.zeros_like(match)

    def classify(chosen):
        asked[chosen] += 1
        return probabilities[chosen]

    return early_stop.detect_lazily(boxes, match, classify, probabilities.size(-1), **rules), asked


@pytest.fixture(autouse=True)
def short_rounds(monkeypatch):
    monkeypatch.setattr(early_stop, 'BOXES_PER_ROUND', 3)


@pytest.mark.parametrize('vote_iou_thr', [None, 0.4])
@pytest.mark.parametrize('score_thr', [0, 0.2, 1])
def test_it_equals_naming_every_box(score_thr, vote_iou_thr):
    torch.manual_seed(0)
    corners = torch.rand(20, 60, 2) * torch.rand(20, 1, 1)  # from crowded to sparse
    boxes = torch.cat([corners, corners + 0.1 + 0.2 * torch.rand(20, 60, 2)], dim=-1)
    match, probabilities = torch.rand(20, 60) ** 3, (3 * torch.randn(20, 60, 4)).softmax(-1)
    rules = dict(score_thr=score_thr, iou_thr=0.5, max_boxes=7)
    answers, asked = run(boxes, match, probabilities, vote_iou_thr=vote_iou_thr, **rules)
    assert asked.max() <= 1 and asked.mean() < 0.6
    for answer, row, scores in zip(answers, boxes, match[..., None] * probabilities, strict=True):
        expected = select_detections(row, scores, **rules)
        if vote_iou_thr:
            expected.bboxes = vote(expected.bboxes, row, scores.T[expected.labels], vote_iou_thr)
        assert_close(dict(answer.items()), dict(expected.items()), atol=0, rtol=0)


def test_it_goes_on_when_a_later_box_suppresses_two_that_were_kept():
    spans = [[0, 6], [4, 10], [20, 21], [0, 10], [30, 31], [40, 41], [50, 51]]
    boxes = torch.tensor([[[x1, 0.0, x2, 1] for x1, x2 in spans]])
    match = torch.tensor([[1, 0.9, 0.8, 0.7, 0.3, 0.2, 0.01]])
    probabilities = torch.tensor([0.5, 0.5, 0.1, 1, 0.5, 1, 1]).view(1, -1, 1)
    [answer], asked = run(boxes, match, probabilities, score_thr=0, iou_thr=0.5, max_boxes=2)
    assert answer.scores.tolist() == pytest.approx([0.7, 0.2])
    assert asked.tolist() == [[1, 1, 1, 1, 1, 1, 0]]
