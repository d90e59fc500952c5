"""The six published models, shrunken and seeded: through tools/test.py, and against mmdet."""

import copy
import re
import runpy
import sys
from importlib.resources import files

import pytest
import torch
from mmdet.apis import DetInferencer
from mmdet.registry import MODELS
from mmengine import Config
from mmengine.hub import get_config
from mmengine.registry import init_default_scope
from mmengine.runner import Runner, get_state_dict, save_checkpoint

from mmdet_ovext.apis.model_index import resolve_model
from mmdet_ovext.checkpoints import load_weights, read_state_dict
from mmdet_ovext.paths import resource_path

NAMES = ('cat', 'traffic light')
INITS = {
    'glip-t': 'mean',
    'gdino-t': 'random',
    'mm-gdino-t': 'mean',
    'llmdet-t': 'brackets',
    'llmdet-b': 'brackets',
    'llmdet-l': 'brackets',
}
DATASET = 'test_dataloader.dataset'
SAMPLES = dict(lvis='lvis_val_100.json', pope='instances_val2014_3.json')


def config_file(name):
    return resolve_model(name).config.filename


@pytest.mark.parametrize('name', INITS)
def test_the_default_sinks_are_the_papers(name):
    assert resolve_model(name).config.test_dataloader.dataset.pipeline[3] == dict(
        type='SinkPromptTransform', num_sinks=24, init=INITS[name], discard='argmax'
    )


def test_gdino_differs_from_mmdets_config_only_in_what_prediction_ignores():
    def flat(config, prefix=''):
        for key, value in config.items():
            if isinstance(value, dict):
                yield from flat(value, f'{prefix}{key}.')
            else:
                yield prefix + key, repr(value)

    stock = '.mim/configs/grounding_dino/grounding_dino_swin-t_pretrain_obj365_goldg_cap4m.py'
    theirs = Config.fromfile(str(files('mmdet') / stock)).model
    changed = set(flat(resolve_model('gdino-t').config.model)) ^ set(flat(theirs))
    idle = (
        r'type|train_cfg|encoder.num_cp|bbox_head.num_classes'
        r'|language_model.(name|max_tokens|add_pooling_layer)'
        r'|backbone.(init_cfg|convert_weights|frozen_stages)'
    )
    assert [pair for pair in changed if not re.match(idle, pair[0])] == []


@pytest.mark.parametrize('name', ['gdino-t', 'llmdet-l'])  # plain logits; five levels
def test_scores_equal_mmdets_with_and_without_sinks(name, grounding, shrink):
    model = shrink(config_file(name)).model
    model.test_cfg.max_per_img = 20 * len(NAMES)
    ours, stock = grounding.build_pair(model)
    if name == 'gdino-t':  # its unscaled logits would give only scores of 0 and 1
        for parameter in (*ours.decoder.norm.parameters(), *stock.decoder.norm.parameters()):
            parameter.data /= 16
    grounding.assert_same(grounding.predict(ours, NAMES), grounding.predict(stock, NAMES))

    stock.bbox_head.test_cfg.max_per_img = 20 * (len(NAMES) + 24)
    expected = grounding.predict_by_hand(stock, NAMES, 24, INITS[name])
    found = grounding.predict(ours, NAMES, sinks=dict(init=INITS[name], discard='pair'))
    grounding.assert_same(found, expected[expected.labels < len(NAMES)])


@pytest.fixture
def small_glip(grounding, tmp_path):
    config = resolve_model('glip-t').config
    bert = grounding.save_bert(tmp_path / 'bert', num_hidden_layers=1, intermediate_size=32)
    model = dict(
        language_model=dict(name=bert),
        backbone=dict(embed_dims=8, depths=[1] * 4, num_heads=[1, 1, 2, 2]),
        neck=dict(in_channels=[16, 32, 64]),
        bbox_head=dict(lang_model_name=bert, num_dyhead_blocks=1),
    )
    config.merge_from_dict(dict(model=model))
    return config


@pytest.mark.parametrize('name', ['glip-t', 'llmdet-t'])
def test_a_phrase_with_punctuation_is_one_class(name, request, grounding, shrink):
    phrase = "Dr. Lee's well-fed cat (tabby), asleep: is it on a mat? Yes!"
    words = "dr lee's well-fed cat, asleep: is it on a mat yes!"
    glip = name == 'glip-t'
    model = (request.getfixturevalue('small_glip') if glip else shrink(config_file(name))).model
    init_default_scope('mmdet')
    ours = grounding.seed_weights(MODELS.build(copy.deepcopy(model)))
    stock = MODELS.build({**model, 'type': model.type.removeprefix('Sink')}).eval()
    stock.load_state_dict(ours.state_dict())
    found = grounding.predict(ours, (phrase,), size=64)
    expected = grounding.predict(stock, (words,), size=64).scores.sort(descending=True).values
    assert set(found.label_names) == {phrase}
    torch.testing.assert_close(found.scores, expected, atol=1e-4, rtol=0)


def test_mmdets_fine_tuning_config_starts_from_gdinos_weights(grounding, shrink):
    """It adds a learned scale to the logits, which the checkpoint lacks."""
    model = shrink(config_file('gdino-t')).model
    init_default_scope('mmdet')
    plain = grounding.seed_weights(MODELS.build(copy.deepcopy(model)))
    recipe = get_config('mmdet::grounding_dino/grounding_dino_swin-t_finetune_16xb2_1x_coco.py')
    model.bbox_head = recipe.model.bbox_head
    scaled = grounding.seed_weights(MODELS.build(model))
    scaled.load_state_dict(plain.state_dict())
    assert [head.log_scale.item() for head in scaled.bbox_head.cls_branches] == [0] * 3
    with pytest.raises(ValueError, match='3 keys unexpected.*log_scale'):
        plain.load_state_dict(scaled.state_dict())


@pytest.mark.parametrize(
    ('name', 'benchmark'), [('glip-t', 'lvis'), ('gdino-t', 'pope'), ('llmdet-l', 'lvis')]
)
def test_the_test_script_prints_the_metric_and_leaves_the_weights_alone(
    name, benchmark, request, grounding, shrink, shared, tmp_path, monkeypatch
):
    monkeypatch.setenv('OVEXT_BENCHMARK', benchmark)
    monkeypatch.setenv(f'OVEXT_{benchmark.upper()}', str(shared / benchmark))
    monkeypatch.setenv('LOCAL_RANK', '0')  # the script would leave it behind
    glip = name == 'glip-t'
    config = request.getfixturevalue('small_glip') if glip else shrink(config_file(name))
    init_default_scope('mmdet')
    state = grounding.seed_weights(MODELS.build(copy.deepcopy(config.model))).state_dict()
    torch.save(dict(state_dict=state), tmp_path / 'seeded.pth')
    (tmp_path / 'config.py').write_text(
        f'_base_ = [{config.filename!r}]\nmodel = {config.to_dict()["model"]!r}'
    )
    runners, run = [], Runner.test
    monkeypatch.setattr(Runner, 'test', lambda self: runners.append(self) or run(self))
    monkeypatch.setattr(Runner, '_log_env', lambda *_: None)
    monkeypatch.setattr(Config, 'pretty_text', '')  # formatting it takes longer than the run

    thresholds = []
    for sinks in (24, 0):
        options = {
            'test_dataloader.num_workers': 0,
            f'{DATASET}.ann_file': SAMPLES[benchmark],
            f'{DATASET}.available_only': True,
            f'{DATASET}.indices': 1,
            f'{DATASET}.pipeline.1.scale': (96, 192),
            f'{DATASET}.pipeline.3.num_sinks': sinks,
            f'{DATASET}.pipeline.3.discard': 'pair',
        }
        script, work = str(resource_path('tools/test.py')), tmp_path / f'{sinks} sinks'
        argv = [script, tmp_path / 'config.py', tmp_path / 'seeded.pth', '--work-dir', work]
        argv += ['--cfg-options', *(f'{key}={value}' for key, value in options.items())]
        argv += [f'experiment_name={name}-{sinks}']
        monkeypatch.setattr(sys, 'argv', list(map(str, argv)))
        runpy.run_path(script, run_name='__main__')
        [log] = work.rglob('*.log')
        metrics = dict(re.findall(r'bgfp/(\S+): (\S+)', log.read_text()))
        for rate in (0.01, 0.05, 0.1, 0.25):
            assert 0 <= float(metrics[f'AP_fpr{rate}']) <= float(metrics['AP']) <= 1
        assert ('popular/AP' in metrics) == (benchmark == 'pope')
        thresholds.append(runners[-1].message_hub.get_scalar('test/bgfp/thr_fpr0.01').current())
    assert thresholds[0] != thresholds[1]

    save_checkpoint(dict(state_dict=get_state_dict(runners[0].model)), str(tmp_path / 'after.pth'))
    torch.testing.assert_close(read_state_dict(tmp_path / 'after.pth'), dict(state), rtol=0, atol=0)


@pytest.fixture
def llmdet_file(ours, tmp_path):
    """Write ``ours`` as LLMDet's authors save a model, with keys added or, as None, removed."""

    def write(**changes):
        extra = (
            'lmm.model.layers.0.mlp.up_proj.lora_A.default.weight',
            'connector.0.weight',
            'region_connector.2.bias',
            'ref_point_head.layers.0.weight',
            'image_seperate.weight',
            'language_model.language_backbone.body.model.embeddings.position_ids',
        )
        state = {**ours.state_dict(), **dict.fromkeys(extra, torch.ones(3)), **changes}
        state = {key: value for key, value in state.items() if value is not None}
        torch.save(dict(meta={}, state_dict=state), tmp_path / 'tiny.pth')
        return str(tmp_path / 'tiny.pth')

    return write


@pytest.fixture(params=['load_weights', 'DetInferencer'])
def load(request, small_config):
    def load(path):
        if request.param == 'DetInferencer':
            return DetInferencer(copy.deepcopy(small_config), path, 'cpu').model
        init_default_scope('mmdet')
        load_weights(model := MODELS.build(copy.deepcopy(small_config.model)), path)
        return model

    return load


def test_llmdets_language_model_is_ignored(load, llmdet_file, ours):
    torch.testing.assert_close(load(llmdet_file()).state_dict(), ours.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ('key', 'value', 'fault'),
    [
        ('decoder.ref_point_head.layers.0.weight', None, 'missing'),
        ('lmm_adapter.weight', torch.ones(1), 'unexpected'),
    ],
)
def test_any_other_key_is_an_error(load, llmdet_file, key, value, fault):
    with pytest.raises(ValueError, match=rf'1 key {fault} \({key}\)'):
        load(llmdet_file(**{key: value}))


@pytest.mark.parametrize('labels', [None, torch.ones(80, 256)])
def test_the_label_embedding_may_be_missing_or_for_other_classes(load, llmdet_file, ours, labels):
    model = load(llmdet_file(**{'dn_query_generator.label_embedding.weight': labels}))
    assert torch.equal(model.level_embed, ours.level_embed)
