"""The detector of the mini config, on a tiny random CLIP."""

import pytest
import torch
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy
from mmengine import Config, init_default_scope
from mmengine.structures import InstanceData
from torch.testing import assert_close
from torchvision.ops import box_iou

from mmdet_ovext import config_path
from mmdet_ovext.checkpoints import load_weights
from mmdet_ovext.models.ov_dquo import detector, head

NAMES = ('cat', 'traffic light', 'bus')
BOX = [30.0, 40, 110, 120]


@pytest.fixture
def build(tiny_clip, cache_folder):
    def build(**overrides):
        init_default_scope('mmdet')
        cfg = Config.fromfile(config_path('ov_dquo/ov-dquo-mini_clip-r50_ov-voc.py'))
        tiny = {
            'backbone.model_name': tiny_clip,
            'backbone.cache_gb': 0,
            'neck.in_channels': [128, 256],
            'num_queries': 20,
        }
        cfg.merge_from_dict({f'model.{key}': v for key, v in {**tiny, **overrides}.items()})
        torch.manual_seed(0)
        model = MODELS.build(cfg.model)
        model.init_weights()
        for name, parameter in model.named_parameters():  # some start at zero and hide faults
            generator = torch.Generator().manual_seed(len(name))
            parameter.data += 0.03 * torch.randn(parameter.shape, generator=generator)
        return model

    return build


def image(seed=0, size=(160, 192)):
    return torch.randint(256, (3, *size), generator=torch.Generator().manual_seed(seed)).byte()


def batch(model, *items):
    """Each item is an image, a list of (box, label, weight), and more metainfo."""
    samples = []
    for pixels, objects, meta in items:
        size = tuple(pixels.shape[1:])
        shapes = dict(img_shape=size, ori_shape=size, scale_factor=(1, 1))
        sample = DetDataSample(metainfo={'text': NAMES, **shapes, **meta})
        sample.gt_instances = InstanceData(
            bboxes=torch.tensor([o[0] for o in objects]).view(-1, 4),
            labels=torch.tensor([o[1] for o in objects]).long(),
            weights=torch.tensor([o[2] for o in objects]).float(),
        )
        samples.append(sample)
    data = model.data_preprocessor(dict(inputs=[item[0] for item in items], data_samples=samples))
    return data['inputs'], data['data_samples']


@torch.no_grad()
def detect(model, pixels, **meta):
    return model.eval().predict(*batch(model, (pixels, [], meta)))[0].pred_instances


def head_inputs(model, objects):
    """What the detector hands to the head's loss for one image."""
    model.bbox_head.loss = lambda hidden, references, **kwargs: dict(kwargs, references=references)
    return model.loss(*batch(model, (image(), objects, {})))


def assert_same(actual, expected):
    assert len(expected) > 5
    assert_close(actual.scores, expected.scores, atol=1e-5, rtol=1e-3)
    assert_close(actual.bboxes, expected.bboxes, atol=1e-2, rtol=0)
    assert actual.label_names == expected.label_names


def test_wildcard_matching_is_on(build):
    model = build()
    plain = head_inputs(model, [])
    proposals = bbox_cxcywh_to_xyxy(plain['proposal_boxes'][0]) * torch.tensor([192, 160] * 2)
    near = box_iou(proposals, proposals[3:4])[:, 0] > 0.5
    with_unknown = head_inputs(model, [(proposals[3].tolist(), -1, 0.5)])
    assert plain['query_labels'].max() < 3
    assert with_unknown['query_labels'][0].tolist() == [
        3 if is_near else label
        for is_near, label in zip(near, plain['query_labels'][0].tolist(), strict=True)
    ]
    assert with_unknown['targets'].labels.tolist() == [[3]]


def test_the_text_of_a_query_is_that_of_its_best_class(build):
    model = build()
    queries = []
    model.decoder.register_forward_pre_hook(
        lambda module, args, kwargs: queries.append(kwargs), with_kwargs=True
    )
    detect(model, image())
    inputs, _ = batch(model, (image(), [], {}))
    _, regions = model.backbone(inputs, [(160, 192)])
    text = model.backbone.text(NAMES)
    embeddings = regions.coarse(bbox_cxcywh_to_xyxy(queries[0]['reference_points']))[0]
    best = text[(embeddings @ text.T).argmax(dim=1)]
    assert_close(queries[0]['query'][0], model.query_embedding.weight + model.text_projection(best))


def test_denoising_is_on_and_unseen_by_the_ordinary_queries(build):
    on, off = build(), build(denoising=None)
    off.load_state_dict(on.state_dict(), strict=False)
    data = batch(on, (image(), [(BOX, 1, 1), ([100.0, 10, 180, 90], -1, 0.5)], {}))
    with_queries, without = on.loss(*data), off.loss(*data)
    assert set(with_queries) - set(without) == {'dn_loss_cls', 'd0.dn_loss_cls', 'd1.dn_loss_cls'}
    assert_close({name: with_queries[name] for name in without}, without, atol=1e-5, rtol=1e-4)
    with_queries['dn_loss_cls'].backward()
    assert on.denoising.label_embedding.weight.grad[-1].any()  # the wildcard's row
    assert on.text_projection.layers[0].weight.grad.any()


def test_roqis_is_on_in_training_and_testing(build):
    model = build(**{'test_cfg.score_thr': 0})
    model.bbox_head.cls_branches[1].weight.data *= 0.1  # leave the similarity room to matter
    inputs, _ = batch(model, (image(), [], {}))
    candidates = model.propose(*model.encode(inputs, [(160, 192)]))
    candidates.embeddings[0, 50:70] = model.backbone.text(NAMES)[1]
    model.propose = lambda *args: candidates  # the 51st to 70th by objectness fit a name exactly

    assert torch.equal(head_inputs(model, [])['proposal_boxes'], candidates.boxes[:, 50:70])
    selected = detect(model, image())
    model.roqis = None
    model.propose = lambda *args: type(candidates)(*(x[:, 50:70] for x in candidates))
    assert_same(selected, detect(model, image()))


@pytest.mark.parametrize('objects', [[], [(BOX, 0, 1)], [(BOX, -1, 0)], [([5.0, 5, 5, 9], 0, 1)]])
def test_every_parameter_gets_a_finite_gradient_whatever_the_boxes(build, objects):
    model = build(**{'backbone.learn_prompt': True})
    losses = model.loss(*batch(model, (image(), objects, {}), (image(1, (96, 128)), [], {})))
    sum(losses.values()).backward()
    assert [n for n, p in model.named_parameters() if not p.grad.isfinite().all()] == []


def test_the_region_prompt_learns_from_naming_known_boxes_and_from_nothing_else(build):
    model = build(**{'backbone.learn_prompt': True})
    inputs, samples = batch(model, (image(), [(BOX, 1, 1), ([5.0, 5, 90, 90], -1, 1)], {}))
    losses = model.loss(inputs, samples)
    _, regions = model.backbone(inputs, [(160, 192)])
    embedding = regions.coarse(torch.tensor([[BOX]]) / torch.tensor([192, 160] * 2))[0, 0]
    logits = 100 * model.backbone.text(NAMES) @ embedding
    assert_close(losses.pop('loss_prompt'), -logits.log_softmax(dim=0)[1], atol=1e-4, rtol=1e-4)
    sum(losses.values()).backward()
    assert model.backbone.region_prompt.grad is None
    assert 'loss_prompt' not in build(**{'backbone.learn_prompt': False}).loss(inputs, samples)


def test_sampling_classes_equals_training_on_the_sampled_names(build):
    sampling, plain = build(**{'train_cfg.num_sampled_classes': 1}), build()
    results = []
    for model, label, names in ((sampling, 2, NAMES), (plain, 0, NAMES[2:])):
        data = batch(
            model, (image(), [(BOX, label, 1), ([5.0, 5, 90, 90], -1, 1)], {'text': names})
        )
        model.denoising.flip_prob = model.denoising.box_noise_scale = 0
        results.append(model.loss(*data))
    assert_close(*results)


def test_a_training_step_under_autocast_is_close_to_fp32(build):
    model = build(denoising=None, roqis=None, num_queries=150)  # all tokens, so no selection
    data = batch(model, (image(), [(BOX, 0, 1)], {}))
    with torch.autocast('cpu', dtype=torch.bfloat16):
        losses = model.loss(*data)
    assert {loss.dtype for loss in losses.values()} == {torch.float32}
    sum(losses.values()).backward()
    assert_close(losses['enc_loss_iou'], model.loss(*data)['enc_loss_iou'], atol=0, rtol=0.05)


def test_it_learns_to_find_a_known_and_an_unknown_object(build, monkeypatch):
    model = build()
    pixels, unknown = image() // 8, [110.0, 8, 190, 88]  # near an anchor: it is never regressed to
    pixels[0, 40:120, 30:110] = pixels[2, 8:88, 110:190] = 255
    data = batch(model, (pixels, [(BOX, 0, 1), (unknown, -1, 1)], dict(text=('cat',))))
    optimizer = torch.optim.AdamW(model.parameters(), 5e-4)
    for _ in range(60):
        optimizer.zero_grad()
        sum(model.loss(*data).values()).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()
    # A random CLIP cannot name anything, so the match probabilities alone rank the boxes.
    monkeypatch.setattr(head, 'class_probabilities', lambda cosines, none: torch.ones_like(cosines))
    best = detect(model, pixels, text='cat').bboxes[:3]
    assert (box_iou(torch.tensor([BOX, unknown]), best).amax(dim=1) > 0.5).all()


@pytest.fixture
def keeps_all(build):
    return build(**{'test_cfg.score_thr': 0, 'test_cfg.max_per_img': 12})


def test_a_batch_equals_its_single_runs(keeps_all):
    items = [(image(), [], dict(text=('cat',))), (image(1, (224, 100)), [], dict(text=NAMES[1:]))]
    with torch.no_grad():
        together = keeps_all.eval().predict(*batch(keeps_all, *items))
    for sample, (pixels, _, meta) in zip(together, items, strict=True):
        assert_same(sample.pred_instances, detect(keeps_all, pixels, **meta))


def test_per_class_equals_one_run_for_each_class(keeps_all):
    names = [f'thing {i}' for i in range(18)]  # more than one batch of prompts
    found = detect(keeps_all, image(), text=names, per_class=True)
    assert torch.equal(found.scores, found.scores.sort(descending=True).values)
    for label in (0, 9, 17):
        assert_same(found[found.labels == label], detect(keeps_all, image(), text=names[label]))


@pytest.mark.parametrize('mirror', [False, True])
def test_with_mirror_a_mirrored_photo_gives_mirrored_boxes(keeps_all, mirror):
    keeps_all.test_cfg.mirror = mirror
    found, mirrored = detect(keeps_all, image()), detect(keeps_all, image().flip(-1))
    x1, y1, x2, y2 = mirrored.bboxes.T
    turned_back = torch.stack([192 - x2, y1, 192 - x1, y2], dim=1)
    assert torch.allclose(found.bboxes, turned_back, atol=1e-2) == mirror


def test_the_order_of_the_names_does_not_matter(keeps_all):
    assert_same(detect(keeps_all, image(), text=NAMES[::-1]), detect(keeps_all, image()))


def test_sorted_queries_keep_their_boxes(build):
    plain, ordered = (head_inputs(build(sort_queries=s), [(BOX, -1, 1)]) for s in (False, True))
    labels, order = plain['query_labels'][0].sort(stable=True)
    assert len(labels.unique()) > 1
    assert torch.equal(ordered['query_labels'][0], labels)
    assert torch.equal(ordered['references'][0][0, -20:], plain['references'][0][0, -20:][order])


def test_no_detections_and_fewer_tokens_than_queries_are_ordinary(build):
    found = detect(build(**{'test_cfg.score_thr': 1}), image(size=(32, 64)))
    assert (found.bboxes.shape, found.label_names) == ((0, 4), [])


@pytest.mark.parametrize('broken', ['neck.convs.0.conv.bias', 'bbox_head.cls_branches.0.bias'])
def test_diverged_weights_give_nan_scores_for_the_caller_to_refuse(build, broken):
    model = build(**{'test_cfg.score_thr': 0.1})
    model.get_parameter(broken).data.fill_(torch.nan)
    assert detect(model, image()).scores.isnan().any()


def test_a_class_boost_changes_the_text_of_queries(keeps_all):
    texts = []
    keeps_all.decoder.register_forward_pre_hook(
        lambda module, args, kwargs: texts.append(kwargs['query'][0]), with_kwargs=True
    )
    for name in NAMES:
        keeps_all.test_cfg.class_boost = {name: 1e99}
        detect(keeps_all, image())
        text = keeps_all.text_projection(keeps_all.backbone.text([name]))
        assert_close(texts[-1], keeps_all.query_embedding.weight + text)


def test_diverged_training_says_so(build):
    model = build()
    model.neck.convs[0].conv.bias.data.fill_(torch.nan)
    with pytest.raises(ValueError, match='training diverged'):
        model.loss(*batch(model, (image(), [(BOX, 0, 1)], {})))


def test_weights_trained_with_denoising_test_without_it(build, keeps_all, tmp_path):
    torch.save(keeps_all.state_dict(), tmp_path / 'on.pth')
    off = build(denoising=None, test_cfg=keeps_all.test_cfg)
    off.level_embed.data.zero_()
    load_weights(off, tmp_path / 'on.pth')
    assert_same(detect(off, image()), detect(keeps_all, image()))


@pytest.mark.parametrize('score_from', ['coarse', 'fine'])
def test_a_score_floor_changes_nothing_above_it(build, score_from):
    model = build(**{'bbox_head.score_from': score_from, 'bbox_head.none_rank': None})
    model.bbox_head.cls_branches[0].weight.data *= 3
    found = detect(model, image(), per_class=True)
    floor = found.scores[9:11].mean().item()
    assert_same(detect(model, image(), per_class=True, score_floor=floor), found[:10])


def test_skipping_the_padding_equals_mmdets_encoder(build, monkeypatch):
    model = build(denoising=None, num_queries=10, roqis=None)
    data = batch(model, (image(), [(BOX, 0, 1)], {}), (image(1, (224, 100)), [], {}))

    def step():
        losses = model.loss(*data)
        return losses, torch.autograd.grad(sum(losses.values()), [*model.encoder.parameters()])

    skipped = step()
    stock = lambda encoder, **inputs: model.forward_encoder(**inputs)['memory']  # noqa: E731
    monkeypatch.setattr(detector, 'encode_padded', stock)
    assert_close(skipped, step(), atol=1e-4, rtol=1e-4)
