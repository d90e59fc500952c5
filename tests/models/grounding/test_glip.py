import copy
import shutil
import socket

import pytest
import skimage.data
import torch
import transformers
from mmdet.datasets import LVISV1Dataset
from mmdet.registry import MODELS
from mmengine import Config
from mmengine.hub import get_config
from mmengine.registry import init_default_scope
from mmengine.structures import InstanceData
from PIL import Image
from safetensors.torch import save_file
from torchvision.ops import clip_boxes_to_image

from mmdet_ovext.apis import OVInferencer
from mmdet_ovext.checkpoints import load_weights
from mmdet_ovext.models.grounding.glip_head import read_out, run_tower
from mmdet_ovext.models.grounding.glip_text import Captions

MMDET_CONFIG = 'mmdet::glip/glip_atss_swin-t_fpn_dyhead_pretrain_obj365-goldg-cc3m-sub.py'
NAMES = ('cat', 'traffic light', 'sink')
INITS = ('random', 'mean', 'brackets')
PAIR = dict(num_sinks=24, discard='pair')
EVERY_PAIR = dict(nms=None, nms_pre=10**6, max_per_img=10**6, score_thr=0, min_bbox_size=-1)
CAT_SHAPE = (300, 451)


def glip_config(bert):
    """mmdet's own GLIP-T, with only its type changed."""
    init_default_scope('mmdet')
    model = get_config(MMDET_CONFIG).model
    model.type = 'SinkGLIP'
    model.language_model.name = model.bbox_head.lang_model_name = bert
    return model


def spread_outputs(model):
    """After seeding, make the scores depend on the tokens and the boxes on the head."""
    head = model.bbox_head.head
    head.dot_product_projection_text.weight.data *= 6  # its input is a vector of length 0.5
    head.dot_product_projection_text.bias.data /= 4
    for scale in head.scales:
        scale.scale.data += 1


def build_pair(grounding, config):
    """Return our detector and mmdet's, with the same seeded weights."""
    ours = grounding.seed_weights(MODELS.build(copy.deepcopy(config)))
    spread_outputs(ours)
    stock = MODELS.build({**copy.deepcopy(config), 'type': 'GLIP'}).eval()
    stock.load_state_dict(ours.state_dict(), strict=True)
    return ours, stock


@pytest.fixture(scope='module')
def config(grounding, tmp_path_factory):
    """A shrunken GLIP. mmdet fixes the widths of its head, and so BERT's."""
    folder = tmp_path_factory.mktemp('bert')
    model = glip_config(grounding.save_bert(folder, num_hidden_layers=2, intermediate_size=32))
    model.backbone.update(embed_dims=8, depths=[1, 2, 1, 1], num_heads=[1, 1, 2, 2])
    model.neck.in_channels = [16, 32, 64]
    model.bbox_head.num_dyhead_blocks = 2
    yield model
    shutil.rmtree(folder)


@pytest.fixture(scope='module')
def pair(grounding, config):
    return build_pair(grounding, config)


@pytest.fixture
def ours(pair):
    return pair[0]


@pytest.fixture
def stock(pair):
    return pair[1]


@pytest.fixture
def configure(monkeypatch):
    """Change the ``test_cfg`` of some models for one test."""

    def configure(models, **settings):
        for model in models:
            for test_cfg in (model.test_cfg, model.bbox_head.test_cfg):
                for key, value in settings.items():
                    monkeypatch.setitem(test_cfg, key, value)

    return configure


def classes_only(found, num_classes):
    """mmdet's result without the sinks. Its far corners can lie a part of a pixel outside."""
    found = found[found.labels < num_classes]
    found.bboxes = clip_boxes_to_image(found.bboxes, CAT_SHAPE)
    return found


def test_without_sinks_equals_mmdet(grounding, ours, stock, configure):
    for settings in ({}, dict(score_thr=0.6, min_bbox_size=120), dict(nms_pre=9), EVERY_PAIR):
        configure((ours, stock), **settings)
        expected = classes_only(grounding.predict(stock, NAMES), 3)
        grounding.assert_same(grounding.predict(ours, NAMES), expected)
    grounding.assert_same(grounding.predict(ours, NAMES, sinks=dict(num_sinks=0)), expected)


@pytest.mark.parametrize('init', INITS)
def test_every_score_equals_mmdet_with_sinks_by_hand(grounding, ours, stock, configure, init):
    configure((ours, stock), **EVERY_PAIR)
    expected = classes_only(grounding.predict_by_hand(stock, NAMES, 24, init, 7, size=80), 3)
    sinks = dict(PAIR, init=init, seed=7)
    grounding.assert_same(grounding.predict(ours, NAMES, sinks=sinks, size=80), expected)

    # The comparison can fail: one sink fewer, or another kind of sink, does not pass it.
    for change in (dict(num_sinks=23), dict(init=INITS[INITS.index(init) - 1])):
        found = grounding.predict(ours, NAMES, sinks=sinks | change, size=80)
        with pytest.raises(AssertionError):
            grounding.assert_same(found, expected)


@pytest.mark.parametrize('discard', ['argmax', 'joint'])
def test_dots_control_is_mmdets_caption_with_blank_sinks(grounding, ours, stock, discard):
    expected = classes_only(grounding.predict(stock, ('cat', *[''] * 5), size=64), 1)
    sinks = dict(num_sinks=5, init='dots', discard=discard)
    grounding.assert_same(grounding.predict(ours, 'cat', sinks=sinks, size=64), expected)


def test_sinks_may_fill_the_prompt(grounding, ours, stock, configure):
    configure((ours, stock), **EVERY_PAIR)
    names = ['red bus', *['[unused0]'] * 125]  # with the one added, 256 tokens in all
    expected = classes_only(grounding.predict_by_hand(stock, names, 1, 'mean', size=32), 1)
    found = grounding.predict(ours, 'red bus', sinks=dict(PAIR, num_sinks=126), size=32)
    grounding.assert_same(found, expected)
    with pytest.raises(ValueError, match="'big red bus' needs 4 tokens.*lower num_sinks"):
        grounding.predict(ours, 'big red bus', sinks=dict(PAIR, num_sinks=126), size=32)


@pytest.mark.parametrize('limits', [dict(nms_pre=150), dict(max_per_img=40)])
def test_joint_is_mmdets_result_less_the_sinks(grounding, ours, stock, configure, limits):
    configure((ours, stock), **dict(max_per_img=10**6) | limits)
    expected = classes_only(grounding.predict_by_hand(stock, NAMES, 4, 'random'), 3)
    sinks = dict(num_sinks=4, init='random', discard='joint')
    grounding.assert_same(grounding.predict(ours, NAMES, sinks=sinks), expected)
    assert len(grounding.predict(ours, NAMES, sinks=sinks | dict(discard='pair'))) > len(expected)


@pytest.mark.parametrize('discard', ['pair', 'argmax'])
def test_sinks_take_no_places(grounding, ours, stock, configure, monkeypatch, discard):
    """The oracle is mmdet's selection, on logits that have been given the rule by hand."""
    configure((ours, stock), nms_pre=20, max_per_img=30)
    select = stock.bbox_head.predict_by_feat

    def with_rule(logits, *args, batch_token_positive_maps, **kwargs):
        [tokens_of] = batch_token_positive_maps
        for level in logits if discard == 'argmax' else ():
            means = torch.stack([level[..., t].sigmoid().mean(2) for t in tokens_of.values()])
            level[means.argmax(0) >= len(NAMES)] = -torch.inf
        classes = [dict(list(tokens_of.items())[: len(NAMES)])]
        return select(logits, *args, batch_token_positive_maps=classes, **kwargs)

    monkeypatch.setattr(stock.bbox_head, 'predict_by_feat', with_rule)
    expected = classes_only(grounding.predict_by_hand(stock, NAMES, 4, 'random'), 3)
    sinks = dict(num_sinks=4, init='random', discard=discard)
    grounding.assert_same(grounding.predict(ours, NAMES, sinks=sinks), expected)
    other = dict(sinks, discard='pair' if discard == 'argmax' else 'argmax')
    with pytest.raises(AssertionError):
        grounding.assert_same(grounding.predict(ours, NAMES, sinks=other), expected)


def test_full_size_model_equals_mmdet(grounding, tmp_path, configure):
    ours, stock = build_pair(grounding, glip_config(grounding.save_bert(tmp_path)))
    shutil.rmtree(tmp_path)
    configure((ours, stock), **EVERY_PAIR)
    for count in (0, 24):
        expected = classes_only(grounding.predict_by_hand(stock, NAMES, count, 'mean', size=96), 3)
        found = grounding.predict(ours, NAMES, sinks=dict(PAIR, num_sinks=count), size=96)
        grounding.assert_same(found, expected)


def test_without_early_fusion_equals_mmdet_and_refuses_sinks(grounding, config):
    config = copy.deepcopy(config)
    config.bbox_head.early_fuse = False
    config.language_model.num_layers_of_embedded = 2
    ours, stock = build_pair(grounding, config)
    expected = classes_only(grounding.predict(stock, NAMES), 3)
    grounding.assert_same(grounding.predict(ours, NAMES), expected)
    with pytest.raises(ValueError, match='attention sinks need fusion layers.*early_fuse'):
        grounding.predict(ours, NAMES, sinks={})
    with pytest.raises(ValueError, match='attention maps need fusion layers.*early_fuse'):
        ours.attention_maps(*prepared(grounding, ours, NAMES))


def test_grounding_dinos_text_settings_are_refused(config):
    language_model = dict(config.language_model, use_sub_sentence_represent=True)
    with pytest.raises(ValueError, match='use_sub_sentence_represent'):
        MODELS.build(dict(config, language_model=language_model))


def test_batch_equals_single_runs(grounding, ours):
    images = [skimage.data.chelsea(), skimage.data.chelsea(), skimage.data.astronaut()]
    texts = [('cat',), ('traffic light', 'dog'), ('person',)]
    with torch.no_grad():
        batch = ours.test_step(grounding.make_batch(images, texts, sinks=PAIR, size=70))
    for sample, image, text in zip(batch, images, texts, strict=True):
        single = grounding.predict(ours, text, image, sinks=PAIR, size=70)
        assert torch.equal(sample.pred_instances.scores, single.scores)
        assert torch.equal(sample.pred_instances.bboxes, single.bboxes)


def test_per_class_equals_one_run_per_name_on_one_backbone_pass(grounding, ours):
    passes = []
    with ours.backbone.register_forward_hook(lambda *_: passes.append(1)):
        found = grounding.predict(ours, NAMES, sinks=PAIR, per_class=True, size=64)
    assert passes == [1]
    for label, name in enumerate(NAMES):
        single = grounding.predict(ours, name, sinks=PAIR, size=64)
        single.labels += label
        grounding.assert_same(found[found.labels == label], single)


@pytest.mark.parametrize(('count', 'num_sinks', 'first'), [(130, 0, 127), (110, 24, 103)])
def test_long_list_is_split_with_sinks_in_every_prompt(
    grounding, ours, stock, configure, count, num_sinks, first
):
    configure((ours, stock), **EVERY_PAIR)
    names = ours.language_model.tokenizer.convert_ids_to_tokens(range(2100, 2400))
    names = [name for name in names if name.isalpha()][:count]
    expected = []
    for start, part in ((0, names[:first]), (first, names[first:])):
        found = grounding.predict_by_hand(stock, part, num_sinks, 'mean', size=21)
        expected.append(classes_only(found, len(part)))
        expected[-1].labels += start
    found = grounding.predict(ours, names, sinks=dict(PAIR, num_sinks=num_sinks), size=21)
    grounding.assert_same(found, InstanceData.cat(expected))


def test_no_lvis_class_is_lost(grounding, ours, configure):
    configure([ours], **EVERY_PAIR)
    found = grounding.predict(ours, LVISV1Dataset.METAINFO['classes'], sinks=PAIR, size=21)
    assert found.labels.bincount().tolist() == [16 + 4 + 3] * 1203  # the anchors of 32 x 32
    assert found.scores.isfinite().all()


def test_chunked_size_equals_mmdet_and_a_string_is_one_class(grounding, ours, stock, configure):
    alone = grounding.predict(ours, ['can'], size=64)
    configure((ours, stock), chunked_size=2)
    grounding.assert_same(grounding.predict(ours, 'can', custom_entities=True, size=64), alone)
    expected = classes_only(grounding.predict(stock, NAMES, size=64), 3)
    grounding.assert_same(grounding.predict(ours, NAMES, size=64), expected)


def test_each_entry_is_one_class_in_the_callers_spelling(grounding, ours, stock):
    names = ['St. Bernard', 'what?', 'Dining_Table', 'bow_(weapon)', 'bow_(ribbons)', 'sink']
    plain = ('st bernard', 'what', 'dining table', 'bow', 'bow', 'sink')
    found = grounding.predict(ours, names, size=64)
    grounding.assert_same(found, classes_only(grounding.predict(stock, plain, size=64), 6))
    assert found.label_names == [names[label] for label in found.labels]


@pytest.mark.parametrize(
    ('text', 'fields', 'message'),
    [
        (['cat', '(x)'], {}, r"'\(x\)' has no tokens"),
        (['cat', '\N{SNOWMAN}'], {}, 'reads English'),
        ('cat . dog .', {}, 'a string is one class'),
        ('the left cat', dict(tokens_positive=-1), "'tokens_positive' is not supported"),
    ],
)
def test_bad_prompts_are_refused(grounding, ours, text, fields, message):
    with pytest.raises(ValueError, match=message):
        grounding.predict(ours, text, **fields)


def test_no_detections_is_a_well_formed_result(grounding, ours, configure):
    configure([ours], score_thr=1)
    found = grounding.predict(ours, 'bus', sinks={}, size=32)
    assert found.bboxes.shape == (0, 4) and found.label_names == []
    assert found.labels.dtype == torch.long and found.scores.shape == (0,)


def prepared(grounding, model, names, **options):
    batch = grounding.make_batch([skimage.data.chelsea()], [names], size=64, **options)
    batch = model.data_preprocessor(batch)
    return batch['inputs'][0], batch['data_samples'][0]


@torch.no_grad()
def test_attention_maps_are_mmdets_attention_by_token_group(grounding, ours, stock):
    attn, seen = stock.bbox_head.head.dyhead_tower[3].b_attn.attn, []
    with attn.register_forward_pre_hook(lambda _, args: seen.extend(args)):
        grounding.predict_by_hand(stock, ['cat', 'traffic light'], 2, 'mean', size=64)
    queries = attn.v_proj(seen[0][0]).unflatten(1, (8, -1)) * attn.scale
    keys = attn.l_proj(seen[1][0, :10]).unflatten(1, (8, -1))
    shares = torch.einsum('nhk,thk->htn', queries, keys).softmax(1)
    # [CLS] cat . traffic light . sink . sink [SEP]
    groups = ([1], [3, 4], [5, 6, 7, 8], [0, 2, 9])
    expected = torch.stack([shares[:, tokens].sum(1) for tokens in groups], dim=1)

    inputs = prepared(grounding, ours, ['cat', 'traffic light'], sinks=dict(num_sinks=2))
    maps = ours.attention_maps(*inputs, layer=1)
    assert [level.shape[2:] for level in maps] == [(8, 12), (4, 6), (2, 3), (1, 2), (1, 1)]
    found = torch.cat([level.flatten(2) for level in maps], dim=2)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


@torch.no_grad()
def test_compared_sinks_equal_their_own_runs(grounding, ours):
    settings = dict(num_sinks=4, init='random', seed=0)
    variants = [None, *(dict(settings, discard=rule) for rule in ('argmax', 'pair', 'joint'))]
    results = ours.compare_sinks(*prepared(grounding, ours, NAMES), variants)
    for result, sinks in zip(results, variants, strict=True):
        expected = grounding.predict(ours, NAMES, sinks=sinks, size=64)
        grounding.assert_same(result.pred_instances, expected)


def test_scores_and_boxes_stay_fp32_under_bf16(grounding, ours, configure):
    configure([ours], **EVERY_PAIR)
    exact = grounding.predict(ours, 'cat', size=32)
    with torch.autocast('cpu', torch.bfloat16):
        found = grounding.predict(ours, 'cat', size=32)
    assert found.scores.dtype == found.bboxes.dtype == torch.float32
    assert (found.scores != found.scores.bfloat16()).float().mean() > 0.5
    torch.testing.assert_close(found.scores, exact.scores, atol=0.05, rtol=0)


@torch.no_grad()
def test_head_never_reads_a_value_from_the_device(ours, monkeypatch):
    """Tensors on the meta device have no values, so what would stall a GPU fails there."""
    monkeypatch.setattr(torch, 'autocast', lambda *_, **__: torch.no_grad())  # meta has none
    head = copy.deepcopy(ours.bbox_head.head).to('meta')
    shapes = [(8, 8), (4, 4), (2, 2), (1, 1), (1, 1)]
    text = torch.empty(13, 5, 768, device='meta')
    mask = torch.ones(13, 5, dtype=torch.long, device='meta')
    captions = Captions(text, text, mask, mask, num_classes=1, num_labels=2)
    features = run_tower(head, torch.empty(1, 86, 256, device='meta'), shapes, captions)
    assert read_out(head, *features, shapes)[0].shape == (13, 86, 5)


def test_mmdets_checkpoint_loads_strictly_and_never_changes(grounding, stock, config, tmp_path):
    model = MODELS.build(copy.deepcopy(config)).eval()
    grounding.predict(model, 'cat', sinks=PAIR, size=32)  # nothing of these weights may stay
    # The published files are bare state dicts with one more key, which BERT once stored.
    old_buffer = 'language_model.language_backbone.body.model.embeddings.position_ids'
    torch.save({**stock.state_dict(), old_buffer: torch.arange(512)[None]}, tmp_path / 'mmdet.pth')
    load_weights(model, tmp_path / 'mmdet.pth')
    (tmp_path / 'mmdet.pth').unlink()

    for init in (*INITS, 'dots'):
        grounding.predict(model, 'cat', sinks=dict(init=init), size=32)
    found = grounding.predict(model, 'cat', sinks=dict(num_sinks=1, discard='joint'), size=32)
    expected = classes_only(grounding.predict_by_hand(stock, ['cat'], 1, 'mean', size=32), 1)
    grounding.assert_same(found, expected)
    assert all(map(torch.equal, model.state_dict().values(), stock.state_dict().values()))


def test_building_needs_no_bert_weights_and_no_network(grounding, config, monkeypatch):
    config = copy.deepcopy(config)
    name = Config.fromfile(grounding.config).model.language_model.name  # `save_bert` cached it
    config.language_model.name = config.bbox_head.lang_model_name = name
    config.bbox_head.num_dyhead_blocks = 1
    monkeypatch.setattr('huggingface_hub.constants.HF_HUB_OFFLINE', False)
    calls = []

    def refuse(*args, **kwargs):
        calls.append(args)
        raise OSError

    monkeypatch.setattr(socket, 'getaddrinfo', refuse)
    monkeypatch.setattr(transformers.BertModel, 'from_pretrained', refuse)
    model = MODELS.build(config)
    assert not calls and len(model.language_model.bert.encoder.layer) == 12


def losses(grounding, model, **options):
    batch = grounding.make_batch([skimage.data.chelsea()], [NAMES], size=64, **options)
    batch['data_samples'][0].gt_instances = InstanceData(
        bboxes=torch.tensor([[10.0, 5, 80, 60]]), labels=torch.tensor([1])
    )
    batch['data_samples'][0].ignored_instances = InstanceData(bboxes=torch.empty(0, 4))
    terms = model(**model.data_preprocessor(batch, training=True), mode='loss')
    layer = model.language_model.language_backbone.body.model.encoder.layer[0].output.dense
    inputs = layer.weight, model.backbone.patch_embed.projection.weight
    return terms, torch.autograd.grad(sum(terms.values()), inputs)


def test_training_equals_mmdet(grounding, config):
    config = copy.deepcopy(config)
    recipe = get_config('mmdet::glip/glip_atss_swin-t_b_fpn_dyhead_16xb2_ms-2x_funtune_coco.py')
    config.bbox_head = recipe.model.bbox_head | dict(
        lang_model_name=config.language_model.name, num_dyhead_blocks=1, use_checkpoint=False
    )
    config.train_cfg = recipe.model.train_cfg
    results = []
    for model in build_pair(grounding, config)[::-1]:
        torch.manual_seed(0)
        results.append(losses(grounding, model.train()))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-3)
    assert results[0][0]['loss_bbox'] > 0
    with pytest.raises(ValueError, match='not used in training'):
        losses(grounding, model, sinks={})


@pytest.mark.usefixtures('unmerged')
def test_a_users_config_gains_sinks_in_a_few_lines(grounding, ours, config, tmp_path):
    (tmp_path / 'config.py').write_text(
        f'_base_ = {MMDET_CONFIG!r}\n'
        f'model = {Config(config).to_dict()!r}\n'
        "_base_.test_pipeline[1]['scale'] = (128, 256)\n"
        "test_pipeline = [*_base_.test_pipeline, dict(type='SinkPromptTransform', num_sinks=2)]\n"
        'test_dataloader = dict(dataset=dict(pipeline=test_pipeline))\n'
    )
    save_file(ours.state_dict(), tmp_path / 'weights.safetensors')
    inferencer = OVInferencer(tmp_path / 'config.py', tmp_path / 'weights.safetensors', 'cpu')
    Image.fromarray(skimage.data.chelsea()).save(tmp_path / 'cat.png')
    [sample] = inferencer(tmp_path / 'cat.png', NAMES, score_thr=0)
    shutil.rmtree(tmp_path)
    expected = grounding.predict(ours, NAMES, sinks=dict(num_sinks=2))
    grounding.assert_same(sample.pred_instances, expected)
