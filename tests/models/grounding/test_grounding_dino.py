import copy
import json
import re
import shutil

import pytest
import skimage.data
import torch
import transformers
from mmdet.apis import DetInferencer
from mmdet.datasets import LVISV1Dataset
from mmdet.registry import MODELS
from mmengine import Config
from mmengine.structures import InstanceData
from PIL import Image
from safetensors.torch import save_file

from mmdet_ovext.apis import OVInferencer
from mmdet_ovext.checkpoints import load_weights
from mmdet_ovext.ops import FastDeformableAttention
from mmdet_ovext.paths import config_path

NAMES = ('cat', 'traffic light', 'sink')
INITS = ('random', 'mean', 'brackets')
PAIR = dict(num_sinks=24, discard='pair')


@pytest.fixture
def set_cap(monkeypatch):
    def set_cap(model, cap):
        for test_cfg in (model.test_cfg, model.bbox_head.test_cfg):
            monkeypatch.setitem(test_cfg, 'max_per_img', cap)

    return set_cap


def classes_only(found, num_classes):
    return found[found.labels < num_classes]


def test_without_sinks_equals_mmdet(grounding, ours, stock):
    expected = grounding.predict(stock, NAMES)
    grounding.assert_same(grounding.predict(ours, NAMES), expected)
    grounding.assert_same(grounding.predict(ours, NAMES, sinks=dict(num_sinks=0)), expected)
    assert type(ours.encoder.layers[0].self_attn) is FastDeformableAttention


@pytest.mark.parametrize('init', INITS)
def test_every_score_equals_mmdet_with_sinks_by_hand(grounding, ours, stock, set_cap, init):
    set_cap(ours, 20 * 3)
    set_cap(stock, 20 * 27)
    expected = classes_only(grounding.predict_by_hand(stock, NAMES, 24, init, seed=7), 3)
    sinks = dict(PAIR, init=init, seed=7)
    grounding.assert_same(grounding.predict(ours, NAMES, sinks=sinks), expected)

    # The comparison can fail: one sink fewer, or another kind of sink, does not pass it.
    for change in (dict(num_sinks=23), dict(init=INITS[INITS.index(init) - 1])):
        with pytest.raises(AssertionError):
            grounding.assert_same(grounding.predict(ours, NAMES, sinks=sinks | change), expected)


@pytest.mark.parametrize('init', INITS)
def test_joint_is_mmdets_ranking_less_the_sinks(grounding, ours, stock, set_cap, init):
    set_cap(ours, 300)
    set_cap(stock, 300)
    expected = classes_only(grounding.predict_by_hand(stock, NAMES, 24, init), 3)
    assert len(expected) < 20 * 3
    sinks = dict(num_sinks=24, init=init, discard='joint')
    grounding.assert_same(grounding.predict(ours, NAMES, sinks=sinks), expected)


def test_argmax_drops_the_queries_that_mmdet_labels_as_sinks(grounding, ours, stock, set_cap):
    set_cap(stock, 20 * 25)
    ranked = grounding.predict_by_hand(stock, ['cat'], 24, 'mean')
    same_query = (ranked.bboxes[:, None] == ranked.bboxes).all(2)
    best_label = ranked.labels[same_query.int().argmax(1)]
    expected = classes_only(ranked[best_label == 0], 1)
    assert len(expected) < 20
    grounding.assert_same(grounding.predict(ours, 'cat', sinks={}), expected)


def test_scores_and_boxes_stay_fp32_under_bf16(grounding, ours):
    exact = grounding.predict(ours, 'cat', sinks=PAIR)
    with torch.autocast('cpu', torch.bfloat16):
        found = grounding.predict(ours, 'cat', sinks=PAIR)
    for values in (found.scores, found.bboxes):
        assert values.dtype == torch.float32
        assert (values != values.bfloat16()).float().mean() > 0.5
    assert found.scores.mean().item() == pytest.approx(exact.scores.mean().item(), abs=0.02)


def test_full_size_model_equals_mmdet(grounding, tmp_path, set_cap):
    model = Config.fromfile(grounding.config).model
    model.language_model.name = grounding.save_bert(tmp_path)
    ours, stock = grounding.build_pair(model)
    shutil.rmtree(tmp_path)
    # A query's embedding goes by its proposal's rank, and rounding can swap two of 900 ranks.
    for detector in (ours, stock):
        detector.query_embedding.weight.data[1:] = detector.query_embedding.weight.data[0]
    set_cap(ours, 900)
    for init, count in (('mean', 0), *((init, 24) for init in INITS)):
        set_cap(stock, 900 * (1 + count))
        expected = classes_only(grounding.predict_by_hand(stock, ['cat'], count, init, size=192), 1)
        found = grounding.predict(
            ours, 'cat', sinks=dict(PAIR, num_sinks=count, init=init), size=192
        )
        grounding.assert_same(found, expected)


def test_padded_image_equals_mmdet(grounding, ours, stock, monkeypatch):
    for model in (ours, stock):
        monkeypatch.setattr(model.data_preprocessor, 'pad_size_divisor', 80)
    grounding.assert_same(grounding.predict(ours, NAMES), grounding.predict(stock, NAMES))


def test_batch_equals_single_runs(grounding, ours):
    images = [skimage.data.chelsea(), skimage.data.chelsea(), skimage.data.astronaut()]
    texts = [('cat',), ('traffic light', 'dog'), ('person',)]
    with torch.no_grad():
        batch = ours.test_step(grounding.make_batch(images, texts, sinks=PAIR))
    for sample, image, text in zip(batch, images, texts, strict=True):
        single = grounding.predict(ours, text, image, sinks=PAIR)
        assert torch.equal(sample.pred_instances.scores, single.scores)
        assert torch.equal(sample.pred_instances.bboxes, single.bboxes)


def test_per_class_equals_one_run_per_name_on_one_backbone_pass(grounding, ours):
    batch = grounding.make_batch([skimage.data.chelsea()], [NAMES], sinks=PAIR, per_class=True)
    passes = []
    with torch.no_grad(), ours.backbone.register_forward_hook(lambda *_: passes.append(1)):
        [sample] = ours.test_step(batch)
    found = sample.pred_instances
    assert passes == [1] and sample.answered_per_class and sample.text == NAMES
    assert (found.scores.diff() <= 0).all()
    for label, name in enumerate(NAMES):
        single = grounding.predict(ours, name, sinks=PAIR)
        single.labels += label
        grounding.assert_same(found[found.labels == label], single)


@pytest.mark.parametrize(('count', 'num_sinks', 'first'), [(130, 0, 127), (110, 24, 103)])
def test_long_list_is_split_with_sinks_in_every_prompt(
    grounding, ours, stock, set_cap, count, num_sinks, first
):
    names = ours.language_model.tokenizer.convert_ids_to_tokens(range(2100, 2400))
    names = [name for name in names if name.isalpha()][:count]
    set_cap(ours, 20 * count)
    expected = []
    for start, part in ((0, names[:first]), (first, names[first:])):
        set_cap(stock, 20 * (len(part) + num_sinks))
        found = classes_only(grounding.predict_by_hand(stock, part, num_sinks, 'mean'), len(part))
        found.labels += start
        expected.append(found)
    found = grounding.predict(ours, names, sinks=dict(PAIR, num_sinks=num_sinks))
    grounding.assert_same(found, InstanceData.cat(expected))


def test_no_lvis_class_is_lost(grounding, ours, set_cap):
    names = LVISV1Dataset.METAINFO['classes']
    set_cap(ours, 10_000)
    found = grounding.predict(ours, names, sinks=PAIR, size=64)
    assert found.labels.bincount().tolist() == [20] * 1203
    assert found.scores.isfinite().all()


def test_chunked_size_limits_the_names_and_a_string_is_one_class(grounding, ours, monkeypatch):
    alone = grounding.predict(ours, ['can'])
    per_class = grounding.predict(ours, NAMES, per_class=True)
    monkeypatch.setitem(ours.test_cfg, 'chunked_size', 1)
    grounding.assert_same(grounding.predict(ours, 'can', custom_entities=True), alone)
    grounding.assert_same(grounding.predict(ours, NAMES), per_class)


def test_each_entry_is_one_class_in_the_callers_spelling(grounding, ours, stock, set_cap):
    names = ['St. Bernard', 'what?', 'Dining_Table', 'bow_(weapon)', 'bow_(ribbons)', 'sink']
    plain = ['st bernard', 'what', 'dining table', 'bow', 'bow', 'sink']
    set_cap(ours, 20 * 6)
    set_cap(stock, 20 * 6)
    found = grounding.predict(ours, names)
    grounding.assert_same(found, grounding.predict(stock, plain))
    assert found.label_names == [names[label] for label in found.labels]


def test_no_detections_is_a_well_formed_result(grounding, ours, set_cap):
    set_cap(ours, 1)
    found = grounding.predict(ours, 'bus', sinks=dict(init='random', discard='joint'))
    assert found.bboxes.shape == (0, 4) and found.label_names == []
    assert found.labels.dtype == torch.long and found.scores.shape == (0,)


def test_sinks_follow_loaded_weights_and_never_change_them(grounding, ours, small_config):
    before = copy.deepcopy(ours.state_dict())
    for init in INITS:
        model = MODELS.build(copy.deepcopy(small_config.model)).eval()
        model.level_embed.data.zero_()
        grounding.predict(model, NAMES, sinks=dict(PAIR, init=init))
        model.load_state_dict(before)
        grounding.assert_same(
            grounding.predict(model, NAMES, sinks=dict(PAIR, init=init)),
            grounding.predict(ours, NAMES, sinks=dict(PAIR, init=init)),
        )
    torch.testing.assert_close(ours.state_dict(), before, atol=0, rtol=0)


def test_mmdets_checkpoint_loads_strictly(stock, small_config, tmp_path):
    old_buffer = 'language_model.language_backbone.body.model.embeddings.position_ids'
    state = {**stock.state_dict(), old_buffer: torch.arange(512)[None]}
    torch.save(dict(state_dict=state), tmp_path / 'mmdet.pth')
    model = MODELS.build(copy.deepcopy(small_config.model))
    load_weights(model, tmp_path / 'mmdet.pth')
    torch.testing.assert_close(model.state_dict(), stock.state_dict(), atol=0, rtol=0)


def test_berts_weights_are_read_only_to_start_training(small_config, tmp_path):
    config = copy.deepcopy(small_config.model)
    saved = config.language_model.name
    config.language_model.name = str(tmp_path)
    shutil.copytree(
        saved, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns('*.safetensors')
    )
    model = MODELS.build(config)
    shutil.copy(f'{saved}/model.safetensors', tmp_path)
    model.init_weights()
    expected = transformers.BertModel.from_pretrained(saved, add_pooling_layer=False)
    torch.testing.assert_close(model.language_model.bert.state_dict(), expected.state_dict())


def losses(grounding, model, names=NAMES, **options):
    batch = grounding.make_batch([skimage.data.chelsea()], [names], **options)
    batch['data_samples'][0].gt_instances = InstanceData(
        bboxes=torch.tensor([[10.0, 20, 150, 110]]), labels=torch.tensor([1])
    )
    model = copy.deepcopy(model).train()
    for block in model.encoder.fusion_layers:
        block.attn.dropout = 0  # its random numbers fall in another order
    torch.manual_seed(0)
    terms = model(**model.data_preprocessor(batch, training=True), mode='loss')
    sum(terms.values()).backward()
    return terms, model.language_model.language_backbone.body.model.encoder.layer[0].output.dense


def test_training_equals_mmdet(grounding, ours, stock):
    (terms, layer), (stock_terms, stock_layer) = losses(grounding, ours), losses(grounding, stock)
    torch.testing.assert_close(terms, stock_terms, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(layer.weight.grad, stock_layer.weight.grad, atol=1e-2, rtol=1e-2)
    with pytest.raises(ValueError, match='not used in training'):
        losses(grounding, ours, sinks={})


def test_training_reads_names_as_testing_does(grounding, ours, stock):
    terms, _ = losses(grounding, ours, ('Cat_(pet)', 'st. bernard', 'what?'))
    expected, _ = losses(grounding, stock, ('cat', 'st bernard', 'what'))
    torch.testing.assert_close(terms, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ('names', 'error'),
    [
        (('cat', '(x)'), r"'\(x\)' has no tokens"),
        (tuple(map(str, range(130))), 'room for 127 of its 130 classes'),
    ],
)
def test_training_loses_no_class(grounding, ours, names, error):
    with pytest.raises(ValueError, match=error):
        losses(grounding, ours, names)


def test_mmdets_detector_refuses_sinks(grounding, stock):
    with pytest.raises(ValueError, match='ignores attention sinks.*SinkGroundingDINO'):
        grounding.predict(stock, NAMES, sinks={})


def test_image_with_fewer_tokens_than_queries_is_named(grounding, ours):
    batch = grounding.make_batch([skimage.data.chelsea()], ['cat'], size=16)
    batch['data_samples'][0].set_metainfo(dict(img_path='strip.png'))
    with pytest.raises(ValueError, match='strip.png is 24 x 16 pixels.*20 queries'):
        ours.test_step(batch)


def test_variant_configs_change_only_what_they_say(grounding):
    sinks = Config.fromfile(grounding.config)
    plain = Config.fromfile(config_path('sinks/mm-gdino-t_bgfp-coco.py'))
    voc = Config.fromfile(config_path('sinks/mm-gdino-t_sinks_bgfp-voc.py'))
    pipeline = sinks.test_dataloader.dataset.pipeline
    assert plain.model == voc.model == sinks.model
    assert plain.test_dataloader.dataset.pipeline == [
        *pipeline[:-1],
        pipeline[-1] | {'num_sinks': 0},
    ]
    assert voc.test_dataloader.dataset.pipeline == pipeline
    assert voc.test_dataloader.dataset.ann_file == 'val.json'
    assert voc.test_evaluator == dict(type='BackgroundFPMetric')  # so it reads the same file


@pytest.fixture
def user_files(grounding, ours, small_config, tmp_path):
    """A user's config that inherits the shipped one, a checkpoint, and a three-photo COCO."""
    (tmp_path / 'val2017').mkdir()
    (tmp_path / 'annotations').mkdir()
    images, boxes = [], []
    for index, name in enumerate(('chelsea', 'coffee', 'astronaut'), 1):
        photo = Image.fromarray(getattr(skimage.data, name)())
        photo.save(tmp_path / 'val2017' / f'{name}.png')
        width, height = photo.size
        images.append(dict(id=index, file_name=f'{name}.png', width=width, height=height))
        box = dict(bbox=[20, 10, 340, 280], area=340 * 280, iscrowd=0)
        boxes.append(dict(box, id=index, image_id=index, category_id=index))
    categories = [dict(id=i, name=name) for i, name in enumerate(('cat', 'cup', 'person'), 1)]
    (tmp_path / 'annotations/instances_val2017.json').write_text(
        json.dumps(dict(images=images, annotations=boxes, categories=categories))
    )
    (tmp_path / 'config.py').write_text(
        f'_base_ = [{grounding.config!r}]\n'
        f'model = {small_config.to_dict()["model"]!r}\n'
        "_base_.test_dataloader.dataset.pipeline[1]['scale'] = (128, 256)\n"
        "_base_.test_dataloader.dataset.pipeline[-1]['discard'] = 'pair'\n"
    )
    save_file(ours.state_dict(), tmp_path / 'weights.safetensors')
    return tmp_path


def test_test_script_prints_the_metric(user_files, run_tool):
    output = run_tool(
        'test.py',
        user_files / 'config.py',
        user_files / 'weights.safetensors',
        env=dict(OVEXT_COCO=user_files),
    ).stdout
    metrics = {key: float(value) for key, value in re.findall(r'bgfp/(\S+): (\S+)', output)}
    for rate in (0.01, 0.05, 0.1, 0.25):
        assert 0 <= metrics[f'AP_fpr{rate}'] <= metrics['AP'] <= 1
    # Six negative prompts allow no false box at a rate of 0.1, and one at 0.25.
    assert 0 < metrics['thr_fpr0.25'] < metrics['thr_fpr0.1'] == metrics['thr_fpr0.01'] < 1


def test_mmdets_inferencer_runs_the_config(grounding, ours, user_files):
    inferencer = DetInferencer(
        str(user_files / 'config.py'),
        str(user_files / 'weights.safetensors'),
        device='cpu',
        show_progress=False,
    )
    photo = str(user_files / 'val2017/chelsea.png')
    [sample] = inferencer(photo, texts=[NAMES], return_datasamples=True)['predictions']
    grounding.assert_same(sample.pred_instances, grounding.predict(ours, NAMES, sinks=PAIR))
    with pytest.raises(ValueError, match='a string is one class'):
        inferencer(photo, texts='cat. dog', custom_entities=True)


@pytest.mark.usefixtures('unmerged')
def test_our_inferencer_overrides_the_sinks(grounding, ours, user_files):
    weights = user_files / 'weights.safetensors'
    inferencer = OVInferencer(user_files / 'config.py', weights, 'cpu', sinks=8, sink_init='random')
    [sample] = inferencer(user_files / 'val2017/chelsea.png', NAMES, score_thr=0)
    expected = grounding.predict(ours, NAMES, sinks=dict(PAIR, num_sinks=8, init='random'))
    grounding.assert_same(sample.pred_instances, expected)
