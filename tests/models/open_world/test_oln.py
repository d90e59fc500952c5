import math

import pytest
import torch
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine import Config
from mmengine.structures import InstanceData

from mmdet_ovext import config_path
from mmdet_ovext.models.open_world.quality import centerness

META = dict(img_shape=(96, 96), pad_shape=(96, 96), scale_factor=(2.0, 0.5))


def image(boxes, labels=None, weights=None):
    boxes = torch.tensor(boxes, dtype=torch.float32).reshape(-1, 4)
    labels = torch.tensor(labels or [0] * len(boxes), dtype=torch.long)
    targets = InstanceData(bboxes=boxes, labels=labels)
    if weights:
        targets.weights = torch.tensor(weights)
    return DetDataSample(gt_instances=targets, metainfo=META)


def constant_outputs(head, logit, deltas):
    for layer, bias in ((head.fc_cls, [logit]), (head.fc_reg, deltas)):
        layer.weight.data.zero_()
        layer.bias.data = torch.tensor(bias)


def test_centerness_by_hand():
    centres = torch.tensor([[10.0, 20], [4, 20], [4, 8], [20, 20], [-3, 20], [-3, -3]])
    priors, box = torch.cat([centres - 7, centres + 7], 1), torch.tensor([0.0, 0, 20, 40])
    assert centerness(priors, box.expand(6, 4)).tolist() == pytest.approx([1, 0.5, 0.25, 0, 0, 0])


@pytest.mark.parametrize(('label', 'weight'), [(0, 1.0), (-1, 0.5)])
def test_rpn_losses_by_hand(build_oln, label, weight):
    """One anchor to a level, centred on (0, 0), of which only that of 32 pixels is on the box."""
    head = build_oln().rpn_head
    logits, distances = [torch.zeros(1, 1, 1, 1)] * 5, [torch.full((1, 4, 1, 1), 0.5)] * 5
    targets = image([[-8, -16, 16, 16]], [label], [weight]).gt_instances
    losses = head.loss_by_feat(logits, distances, [targets], [META])
    # IoUs are 0.75, 0.19 and three under 0.1. Each sigmoid is 0.5, and five anchors are counted:
    # an unknown box leaves the regression five negatives, and mmdet counts one positive at least.
    count = 5 if label == 0 else 6
    expected = (weight**4 * (math.sqrt(0.5) - 0.5) + 3 * 0.5) / count
    assert losses['loss_rpn_centerness'].item() == pytest.approx(expected)
    assert losses['loss_rpn_bbox'].item() == pytest.approx(10 * 0.25 / 5 if label == 0 else 0)


@pytest.mark.parametrize(('label', 'weight'), [(0, 1.0), (-1, 0.5)])
def test_roi_losses_by_hand(build_oln, label, weight):
    """The samples are the box itself, a proposal at IoU 0.8, and one elsewhere that only counts."""
    model = build_oln()
    constant_outputs(model.roi_head.bbox_head, 0.0, [0.0] * 4)
    proposals = InstanceData(bboxes=torch.tensor([[0.0, 0, 25, 20], [40, 40, 60, 60]]))
    maps = model.extract_feat(torch.randn(1, 3, 64, 64))
    losses = model.roi_head.loss(maps, [proposals], [image([[0, 0, 20, 20]], [label], [weight])])
    assert losses['loss_iou'].item() == pytest.approx(weight**4 * (0.5 + 0.3) / 3)
    deltas = (2.5 / 25) / 0.1 + math.log(25 / 20) / 0.2
    assert losses['loss_bbox'].item() == pytest.approx(deltas / 3 if label == 0 else 0)


@pytest.mark.parametrize('passes', [1, 2])
def test_predictions_by_hand(build_oln, passes):
    model = build_oln()
    model.roi_head.test_cfg.passes = passes
    constant_outputs(model.roi_head.bbox_head, 0.0, [1.0, 0, 0, 0])  # a tenth of the width right
    boxes = torch.tensor([[0.0, 0, 20, 20], [30, 30, 50, 40], [0, 0, 20, 21]])
    proposals = InstanceData(bboxes=boxes, scores=torch.tensor([0.32, 0.72, 0.1]))
    maps = model.extract_feat(torch.randn(2, 3, 64, 64))
    found, none = model.roi_head.predict(
        maps, [proposals, proposals[:0]], [image([]), image([])], rescale=True
    )
    expected = torch.tensor([[15.0, 60, 25, 80], [0, 0, 10, 40]]) + torch.tensor([passes, 0] * 2)
    assert torch.allclose(found.bboxes, expected)
    assert found.scores.tolist() == pytest.approx([0.6, 0.4])
    assert (found.labels.tolist(), len(none)) == ([0, 0], 0)


@pytest.mark.parametrize('boxes', [[], [[8, 8, 40, 40]]])
def test_every_weight_gets_a_gradient_with_or_without_boxes(build_oln, boxes):
    model = build_oln()
    sum(model.loss(torch.randn(2, 3, 96, 96), [image(boxes), image([])]).values()).backward()
    for key, parameter in model.named_parameters():
        if parameter.requires_grad:  # one with none would stop a distributed run
            assert parameter.grad is not None and parameter.grad.isfinite().all(), key


def test_amp_pools_the_boxes_unrounded_and_trains(build_oln):
    model, seen = build_oln(), []
    for layer in model.roi_head.bbox_roi_extractor.roi_layers:
        layer.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs[1][:, 1:].tolist()))
    box = [8.03125, 8, 70.125, 70]  # bf16 has neither fraction
    with torch.autocast('cpu', dtype=torch.bfloat16):
        losses = model.loss(torch.randn(1, 3, 96, 96), [image([box])])
    assert box in seen
    sum(losses.values()).backward()
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.requires_grad)


def test_the_mini_model_learns_a_box_and_reuses_its_maps(tiny_clip, cache_folder):
    config = Config.fromfile(config_path('open_world/oln-mini_clip-r50_ov-voc.py')).model
    config.backbone.model_name, config.neck.in_channels = tiny_clip, [128, 256]
    torch.manual_seed(0)
    with MODELS.switch_scope_and_registry('mmdet'):
        model = MODELS.build(config)
    model.init_weights()
    pixels, box = torch.randn(1, 3, 96, 96), [8, 16, 56, 48]
    model.eval().predict(pixels, [image([])])
    assert len(list(cache_folder.rglob('*.safetensors'))) == 1  # filled outside training too

    optimizer = torch.optim.Adam(model.train().parameters(), lr=3e-4)
    for _ in range(40):
        optimizer.zero_grad()
        sum(model.loss(pixels, [image([box])]).values()).backward()
        optimizer.step()
    found = model.eval().predict(pixels, [image([])], rescale=False)[0].pred_instances
    assert found.bboxes[0].tolist() == pytest.approx(box, abs=4)
    assert len(list(cache_folder.rglob('*.safetensors'))) == 1
