import math

import pytest
import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine import Config, init_default_scope
from mmengine.structures import InstanceData

from mmdet_ovext import config_path
from mmdet_ovext.models.f_vlm.detector import fuse_scores, share_wildcard

NAMES = ('cat', 'dog')
CAT, THING = [0.0, 0, 40, 40], [56.0, 56, 96, 96]


@pytest.fixture
def build(tiny_clip):
    def build(**overrides):
        init_default_scope('mmdet')
        cfg = Config.fromfile(config_path('f_vlm/f-vlm-mini_clip-r50_wildcard_ov-voc.py'))
        cfg.model.backbone.update(model_name=tiny_clip, cache_gb=0, templates='a {}')
        cfg.model.neck.in_channels = [128, 256]
        cfg.model.roi_head.bbox_head.embed_dims = 24
        cfg.model.base_classes = NAMES
        cfg.merge_from_dict({f'model.{key}': value for key, value in overrides.items()})
        torch.manual_seed(0)
        return MODELS.build(cfg.model)

    return build


def image(boxes=(), labels=(), weights=(), size=(96, 96), **metainfo):
    shapes = dict(img_shape=size, ori_shape=size, pad_shape=size, scale_factor=(1, 1))
    sample = DetDataSample(metainfo=dict(shapes, text=NAMES) | metainfo)
    sample.gt_instances = InstanceData(
        bboxes=torch.tensor(boxes).view(-1, 4),
        labels=torch.tensor(labels, dtype=torch.long),
        weights=torch.tensor(weights),
    )
    return sample


def test_scores_are_a_normalised_geometric_mean_with_the_detectors_background():
    detector, clip = torch.tensor([[0.16, 0.04, 0.8]]), torch.tensor([[0.25, 0.7, 0.05]])
    scores = fuse_scores(detector.log() + 3, clip.log() - 1, torch.tensor([0.5, 1.0]))
    assert scores[0].tolist() == pytest.approx([0.2 / 1.7, 0.7 / 1.7])


def test_novel_classes_get_the_wildcards_probability_in_clips_proportions():
    own, clip = torch.tensor([[0.1, 0.02, 0.03, 0.05]]), torch.tensor([[0.2, 0.5, 0.25, 0.05]])
    novel = torch.tensor([False, True, True])
    shared = share_wildcard(own.log(), torch.tensor([0.8]).log(), clip.log() + 7, novel)
    assert shared.exp()[0].tolist() == pytest.approx([0.1, 0.42, 0.23, 0.05], rel=1e-5)


@torch.no_grad()
def test_the_wildcard_raises_the_scores_of_novel_classes_only(build):
    def best(name, wildcard):
        pixels = torch.randn(1, 3, 96, 96, generator=torch.Generator().manual_seed(0))
        [sample] = build(wildcard=wildcard).eval().predict(pixels, [image(text=(name,))])
        return sample.pred_instances.scores.max().item()

    assert best('owl', 'object') > best('owl', None)
    assert best('cat', 'object') == pytest.approx(best('cat', None), rel=1e-5)


@pytest.mark.parametrize('border', [-1, 0])  # 0 drops anchors, and shifts the sampler's indices
def test_the_rpn_weighs_an_unknown_box_and_does_not_regress_to_it(build, border):
    head = build(**{'train_cfg.rpn.allowed_border': border}).rpn_head
    anchors = torch.tensor([[-9.0, 30, 5, 44], [55, 55, 95, 95], [60, 0, 90, 30], CAT])
    sample = image([CAT, THING], [1, -1], [1, 0.25])
    labels, weights, _, box_weights, *_ = head._get_targets_single(
        anchors, torch.ones(4, dtype=torch.bool), sample.gt_instances, sample.metainfo
    )
    assert labels.tolist() == [1, 0, 1, 0]
    assert weights.tolist() == [float(border < 0), 0.5, 1, 1]
    assert box_weights.sum(dim=1).tolist() == [0, 0, 0, 4]


def test_proposals_are_matched_to_their_class_the_wildcard_or_the_background(build):
    model = build(**{'train_cfg.rcnn.sampler.add_gt_as_proposals': False})
    head, text = model.roi_head, model.backbone.text([*NAMES, 'object', 'background'])
    x = model.extract_feat(torch.randn(1, 3, 96, 96))
    proposals = torch.tensor([[0.0, 0, 40, 32], [56, 60, 96, 96], [60, 0, 90, 30]])
    sample = image([CAT, THING], [1, -1], [1, 0.25])
    losses = head.loss(x, [InstanceData(bboxes=proposals)], [sample], text=text)

    embeddings, deltas = head._embeddings_and_deltas(x, [proposals])
    each = F.cross_entropy(50 * embeddings @ text.T, torch.tensor([1, 2, 3]), reduction='none')
    goal = torch.tensor([0, 4 / 32 / 0.1, 0, math.log(40 / 32) / 0.2])
    torch.testing.assert_close(losses['loss_cls'], each @ torch.tensor([1, 0.5, 0.9]) / 3)
    torch.testing.assert_close(losses['loss_bbox'], (deltas[0] - goal).abs().sum() / 3)


@pytest.mark.parametrize('sample', [image(), image([THING], [-1], [0.5])])
def test_every_weight_has_a_gradient_without_a_known_box(build, sample):
    model = build()
    total, _ = model.parse_losses(model.loss(torch.randn(1, 3, 96, 96), [sample]))
    total.backward()
    assert total.isfinite()
    assert [n for n, p in model.named_parameters() if p.requires_grad and p.grad is None] == []


@torch.no_grad()
def test_a_batch_equals_single_images_and_per_class_equals_single_names(build):
    model, pixels = build().eval(), torch.randn(2, 3, 96, 96)
    _, batched = model.predict(pixels, [image(), image(size=(64, 96), per_class=True)])
    for label, name in enumerate(NAMES):
        [alone] = model.predict(pixels[1:, :, :64], [image(size=(64, 96), text=(name,))])
        found = batched.pred_instances[batched.pred_instances.labels == label]
        assert found.label_names == [name] * len(alone.pred_instances) != []
        torch.testing.assert_close(found.scores, alone.pred_instances.scores)
        torch.testing.assert_close(found.bboxes, alone.pred_instances.bboxes)


@torch.no_grad()
def test_clip_has_more_say_on_a_class_that_was_not_trained(build):
    def scores(name, **weights):
        pixels = torch.randn(1, 3, 96, 96, generator=torch.Generator().manual_seed(0))
        [sample] = build(**weights).eval().predict(pixels, [image(text=(name,))])
        return sample.pred_instances.scores.tolist()

    assert scores('Cat') == scores('Cat', novel_clip_weight=0) != scores('Cat', base_clip_weight=0)
    assert scores('owl') == scores('owl', base_clip_weight=0) != scores('owl', novel_clip_weight=0)


@pytest.mark.parametrize(
    ('overrides', 'message'),
    [
        (dict(wildcard=None), 'has unknown boxes: set model.wildcard'),
        (dict(base_classes=('cat', 'owl')), r"they differ in \['dog', 'owl'\]"),
        ({'rpn_head.type': 'RPNHead'}, 'needs a WildcardRPNHead as model.rpn_head'),
        ({'roi_head.bbox_head.embed_dims': 8}, 'is 8, but this CLIP embeds in 24'),
    ],
)
def test_a_config_that_would_train_something_else_is_refused(build, overrides, message):
    with pytest.raises(ValueError, match=message):
        build(**overrides).loss(torch.randn(1, 3, 96, 96), [image([THING], [-1], [0.5])])


def test_unknown_boxes_whose_weights_were_not_unpacked_are_refused(build):
    sample = image([THING], [-1], [0.5])
    del sample.gt_instances.weights
    with pytest.raises(ValueError, match='unknown boxes need PackOVInputs'):
        build().loss(torch.randn(1, 3, 96, 96), [sample])
