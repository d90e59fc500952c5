"""Losses and matching costs as mmdet configs, against mmdet, torchvision and sums by hand."""

import math

import pytest
import torch
from mmdet.models.losses import VarifocalLoss
from mmdet.models.task_modules import HungarianAssigner
from mmengine import ConfigDict
from mmengine.structures import InstanceData
from torchvision.ops import box_convert, complete_box_iou_loss

from mmdet_ovext.models.ov_dquo import ConditionalAssigner, WildcardMatchingHead
from mmdet_ovext.models.ov_dquo.denoising import DenoisingQueries
from mmdet_ovext.models.ov_dquo.losses import DetachedVarifocalLoss

LN2 = math.log(2)
KNOWN, UNKNOWN, NOWHERE = [0.2, 0.5, 0.2, 0.2], [0.7, 0.5, 0.2, 0.4], [0.5, 0.1, 0.1, 0.1]
HALF_KNOWN, HALF_UNKNOWN = [0.2, 0.45, 0.2, 0.1], [0.7, 0.5, 0.2, 0.2]  # each at IoU 0.5
FOCAL = dict(type='FocalLossCost', weight=2)


def pixels(boxes, height=100, width=300):
    corners = box_convert(torch.as_tensor(boxes), 'cxcywh', 'xyxy')
    return corners * torch.tensor([width, height] * 2)


@pytest.fixture
def losses(make_targets):
    """A positive and a negative denoising query, then three others; every logit is 0."""

    def run(images=([(KNOWN, 1, 1), (UNKNOWN, 2, 0.25)],), **options):
        train_cfg = ConfigDict(assigner=dict(type='ConditionalAssigner'))
        head = WildcardMatchingHead(embed_dims=1, num_pred_layer=2, train_cfg=train_cfg, **options)
        head.init_weights()
        head.cls_branches[0].bias.data.zero_()
        boxes = torch.tensor([[UNKNOWN, UNKNOWN, HALF_KNOWN, HALF_UNKNOWN, NOWHERE]])
        positive, weights = torch.tensor([[True, False]]), torch.tensor([[0.25, 1]])
        result = head.loss(
            torch.zeros(1, 1, 5, 1),
            [boxes.requires_grad_()],
            proposal_logits=torch.zeros(1, 3),
            proposal_boxes=boxes[:, 2:],
            query_labels=torch.tensor([[1, 2, 0]]),
            targets=make_targets(*images),
            denoising=DenoisingQueries(None, boxes[:, :2], positive, weights, 1),
        )
        sum(result.values()).backward()
        assert boxes.grad.isfinite().all()
        return {name: value.item() for name, value in result.items()}

    return run


def test_ciou_sees_pixels_and_keeps_the_default_weight(losses):
    expected = complete_box_iou_loss(pixels(HALF_KNOWN), pixels(KNOWN)).item()
    found = losses(loss_iou=dict(type='CIoULoss'))
    # mmdet drops the aspect term, 0.0003 here, at an IoU of 0.5 and below. Fractions give 0.53.
    assert found['loss_iou'] == found['enc_loss_iou'] == pytest.approx(2 * expected, abs=2e-3)
    assert found['loss_iou'] == pytest.approx(2 * (0.5 + 5**2 / (60**2 + 20**2)), abs=2e-3)


@pytest.mark.parametrize('kind', ['IoU', 'GIoU', 'DIoU', 'CIoU', 'EIoU', 'SIoU', 'BoundedIoU'])
def test_each_iou_loss_of_mmdet_is_zero_on_an_image_without_boxes(losses, kind):
    assert losses([[]], loss_iou=dict(type=f'{kind}Loss'))['loss_iou'] == 0
    assert losses(loss_iou=dict(type=f'{kind}Loss'))['loss_iou'] > 0


def test_loss_weight_equals_the_heads_own_options(losses):
    keys = dict(
        loss_cls='match_weight',
        loss_bbox='l1_weight',
        loss_iou='giou_weight',
        loss_dn='denoising_weight',
    )
    tripled = losses(**{key: dict(loss_weight=3) for key in keys})
    assert tripled == losses(**dict.fromkeys(keys.values(), 3))
    assert tripled['loss_bbox'] == pytest.approx(3 * 0.15)


def test_delete_drops_the_default_weight_as_it_drops_an_inherited_one(losses):
    found = losses(loss_bbox=dict(_delete_=True, type='L1Loss'))
    assert found['loss_bbox'] == pytest.approx(0.15)


def test_smooth_l1_by_hand(losses):
    found = losses(loss_bbox=dict(type='SmoothL1Loss', beta=1.0, loss_weight=1))
    assert found['loss_bbox'] == pytest.approx((0.05**2 + 0.1**2) / 2)


@pytest.mark.parametrize(
    ('config', 'positive', 'negative'),
    [  # each in units of ln 2, the cross-entropy at logit 0
        (dict(type='FocalLoss'), 0.25 * 0.25, 0.75 * 0.25),
        (dict(type='BinaryFocalLoss', alpha=0.5, gamma=1), 0.25, 0.25),
        (dict(type='CrossEntropyLoss', use_sigmoid=True), 1, 1),
        (dict(type='VarifocalLoss'), 0.5, 0.75 * 0.25),
        (dict(type='QualityFocalLoss'), 0, 0.25),  # the probability equals the IoU
    ],
)
def test_match_losses_by_hand(losses, config, positive, negative):
    expected = 2 * LN2 * (positive + math.sqrt(0.25) * positive + negative) / 2
    assert losses(loss_cls=config)['loss_cls'] == pytest.approx(expected, abs=1e-4)


def test_the_denoising_loss_by_hand(losses):
    found = losses(loss_dn=dict(type='CrossEntropyLoss', use_sigmoid=True))
    assert found['dn_loss_cls'] == pytest.approx(2 * LN2 * (math.sqrt(0.25) + 1))


def test_the_default_match_loss_has_mmdets_values():
    torch.manual_seed(0)
    logits, target, weight = torch.randn(9, 3), torch.randn(9, 3).clamp(0, 1), torch.rand(9, 3)
    options = dict(alpha=0.6, gamma=1.5, loss_weight=3)
    kinds = DetachedVarifocalLoss, VarifocalLoss
    torch.testing.assert_close(*(kind(**options)(logits, target, weight, 4) for kind in kinds))


def test_bad_options(losses):
    with pytest.raises(ValueError, match='loss_cls gets one logit'):
        losses(loss_cls=dict(type='CrossEntropyLoss'))
    with pytest.raises(TypeError, match='no option loss_box'):
        losses(loss_box={})
    with pytest.raises(ValueError, match='use FocalLossCost'):
        ConditionalAssigner(match_costs=dict(type='ClassificationCost'))
    with pytest.raises(ValueError, match='replaces the weights'):
        ConditionalAssigner(match_costs=[FOCAL], l1_weight=1)


@pytest.mark.parametrize('weight', [1, 5000])  # the second gives costs above that of a barred pair
@pytest.mark.parametrize('seed', range(3))
def test_configured_costs_match_as_mmdets_assigner_does(make_targets, seed, weight):
    torch.manual_seed(seed)
    costs = [FOCAL, dict(type='BBoxL1Cost', weight=weight), dict(type='IoUCost', iou_mode='iou')]
    logits, boxes = torch.randn(2, 2, 8), torch.rand(2, 2, 8, 4) / 2 + 0.1
    wanted = [torch.rand(count, 4) / 2 + 0.1 for count in (2, 4)]
    targets = make_targets(*[[(box.tolist(), 0, 1) for box in image] for image in wanted])
    matched = ConditionalAssigner(match_costs=costs).assign(logits, boxes, targets)
    for layer in range(2):
        for image, (size, truth) in enumerate(zip(targets.image_sizes, wanted, strict=True)):
            found = pixels(boxes[layer, image], *size)
            result = HungarianAssigner(costs).assign(
                InstanceData(scores=logits[layer, image, :, None], bboxes=found),
                InstanceData(bboxes=pixels(truth, *size), labels=torch.zeros(len(truth)).long()),
                dict(img_shape=size),
            )
            valid = matched.valid[layer, image]
            assert torch.equal(valid, result.gt_inds > 0)
            assert torch.equal(matched.boxes[layer, image, valid], truth[result.gt_inds[valid] - 1])
