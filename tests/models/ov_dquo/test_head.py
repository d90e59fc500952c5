import math
from types import SimpleNamespace

import pytest
import torch
from mmengine import ConfigDict
from torch.testing import assert_close

from mmdet_ovext.models.ov_dquo import WildcardMatchingHead
from mmdet_ovext.models.ov_dquo.denoising import DenoisingQueries

LN2 = math.log(2)
KNOWN, UNKNOWN, NOWHERE = [0.2, 0.5, 0.2, 0.2], [0.7, 0.5, 0.2, 0.4], [0.5, 0.1, 0.1, 0.1]
HALF_KNOWN, HALF_UNKNOWN = [0.2, 0.5, 0.2, 0.1], [0.7, 0.5, 0.2, 0.2]  # each at IoU 0.5


def close(expected):
    """Leaves room for the epsilon in the denominator of an IoU."""
    return pytest.approx(expected, abs=1e-4)


def make_head(**options):
    """A head whose logit is its one hidden channel, and whose boxes are their references."""
    assigner = ConfigDict(assigner=dict(type='mmdet.ConditionalAssigner'))
    head = WildcardMatchingHead(embed_dims=1, num_pred_layer=2, train_cfg=assigner, **options)
    head.init_weights()
    head.cls_branches[0].weight.data.fill_(1)
    head.cls_branches[0].bias.data.zero_()
    return head


def losses(targets, labels, denoising=None, **options):
    """Three queries with logit 0, after any denoising ones, that also serve as the proposals."""
    extra = denoising.boxes[0].tolist() if denoising else []
    boxes = torch.tensor([[*extra, HALF_KNOWN, HALF_UNKNOWN, NOWHERE]], requires_grad=True)
    hidden = torch.zeros(1, 1, boxes.size(1), 1, requires_grad=True)
    result = make_head(**options).loss(
        hidden,
        [boxes],
        proposal_logits=torch.zeros(1, 3),
        proposal_boxes=boxes[:, -3:],
        query_labels=torch.tensor([labels]),
        targets=targets,
        denoising=denoising,
    )
    sum(result.values()).backward()
    return {name: value.item() for name, value in result.items()}, hidden.grad.flatten(), boxes.grad


@pytest.fixture
def targets(make_targets):
    return make_targets([(KNOWN, 1, 1), (UNKNOWN, 2, 0.25)])


def test_losses_by_hand(targets):
    values, _, _ = losses(targets, [1, 2, 0])
    # At logit 0 each cross-entropy is ln 2. The weights: IoU, IoU x sqrt(0.25), and 0.75 x 0.5^2.
    match = 2 * LN2 * (0.5 + 0.25 + 0.1875) / 2
    expected = dict(loss_cls=match, loss_bbox=5 * 0.1, loss_iou=2 * 0.5)
    assert values == close({**expected, **{f'enc_{k}': v for k, v in expected.items()}})


def test_an_unknown_box_spares_its_query_the_background_loss_and_moves_no_box(targets):
    _, logit_grad, box_grad = losses(targets, [1, 2, 0])
    # The gradient is weight x (0.5 - target), with no term from the weight of the background.
    assert logit_grad.tolist() == close([0, 0, 0.1875 * 0.5])
    assert box_grad[0].abs().sum(dim=1).bool().tolist() == [True, False, False]


def test_without_the_wildcard_text_the_same_query_is_background(targets):
    values, logit_grad, _ = losses(targets, [1, 1, 0])
    assert values['loss_cls'] == close(2 * LN2 * (0.5 + 2 * 0.1875) / 2)
    assert logit_grad[1] == pytest.approx(0.1875 * 0.5)
    assert values['enc_loss_cls'] == close(2 * LN2 * (0.5 + 0.25 + 0.1875) / 2)


def test_denoising_loss_by_hand(targets):
    positive, weights = torch.tensor([[True, False] * 2]), torch.tensor([[0.25, 1] * 2])
    queries = DenoisingQueries(None, torch.tensor([[UNKNOWN] * 4]), positive, weights, 2)
    values, logit_grad, box_grad = losses(targets, [1, 2, 0], queries)
    per_group = 0.25 * 0.25 * LN2 * 0.5 + 0.75 * 0.25 * LN2
    assert values['dn_loss_cls'] == pytest.approx(2 * per_group)
    assert logit_grad[:4].sign().tolist() == [-1, 1, -1, 1]
    assert not box_grad[0, :4].any()


@pytest.mark.parametrize(('none_rank', 'none', 'power'), [(None, 0, 1), (2, 0.01, 2)])
def test_scores_by_hand(none_rank, none, power):
    head = make_head(score_from='coarse', none_rank=none_rank, match_power=power)
    regions = SimpleNamespace(coarse=lambda boxes: torch.ones(1, 1, 1))
    boxes, match = head.predict(torch.full((1, 1, 1, 1), math.log(3)), [torch.tensor([[KNOWN]])])
    scores = match[..., None] * head.classify(
        boxes[0],
        torch.tensor([1]),
        regions=regions,
        text=torch.tensor([[[0.3], [0.4]], [[0.02], [0.01]]]),
        general_text=torch.tensor([[0.5], [-0.3], [0.01]]),
    )
    total = math.exp(2) + math.exp(1) + math.exp(100 * none)
    assert_close(scores[0, 0], 0.75**power * torch.tensor([math.exp(2), math.exp(1)]) / total)
    assert_close(boxes[0, 0], torch.tensor([0.1, 0.4, 0.3, 0.6]))
