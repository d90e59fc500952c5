"""Inputs that break other tools, through ``ovext detect``, ``OVInferencer`` and the Runner."""

import importlib
import json
import re
from collections import Counter
from pathlib import Path

import pytest
import torch
from mmdet.datasets import LVISV1Dataset
from mmengine.config import Config
from mmengine.hooks import Hook
from mmengine.runner import Runner
from safetensors.torch import load_file

from mmdet_ovext import OVInferencer
from mmdet_ovext.paths import resource_path

NUM_QUERIES = 30

pytestmark = pytest.mark.filterwarnings('ignore:.*instance named of visualizer')


@pytest.fixture(params=['ovext', 'OVInferencer', 'Runner'])
def ask(request, grounding_config, patches, tmp_path, monkeypatch, capsys):
    """Give a function that counts the boxes of each name, with no cap and no threshold."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(resource_path('tools'))
    patches.save('a.png')
    config = Config.fromfile(grounding_config)
    config.model.test_cfg.max_per_img = 10_000
    pipeline = config.test_dataloader.dataset.pipeline
    pipeline[1].scale, pipeline[-1].discard = (32, 64), 'pair'
    Path('model.py').write_text(config.pretty_text)

    def command(names, weights):
        options = ['--model', 'model.py', '--weights', weights, '--score-thr', '0', '--no-draw']
        main = importlib.import_module('ovext.cli').main
        if main(['detect', 'a.png', '--classes', *names, *options]):
            raise ValueError(capsys.readouterr().err)
        dataset = json.loads(Path('outputs/detect/detections.json').read_bytes())
        name_of = {category['id']: category['name'] for category in dataset['categories']}
        return [name_of[box['category_id']] for box in dataset['annotations']]

    def inferencer(names, weights):
        [sample] = OVInferencer('model.py', weights)('a.png', names, score_thr=0)
        return sample.pred_instances.label_names

    def runner(names, weights):
        box = dict(id=1, image_id=1, category_id=0, bbox=[10, 20, 40, 40], area=1600, iscrowd=0)
        dataset = dict(
            images=[dict(id=1, file_name='a.png', width=200, height=100)],
            categories=[dict(id=index, name=name) for index, name in enumerate(names)],
            annotations=[box],
        )
        Path('val.json').write_text(json.dumps(dataset))
        config.update(load_from=weights, work_dir='work', log_level='ERROR')
        config.test_dataloader.update(num_workers=0, persistent_workers=False)
        config.test_dataloader.dataset.update(
            data_root=str(tmp_path), ann_file='val.json', data_prefix=dict(img='')
        )
        found = []

        class Collect(Hook):
            def after_test_iter(self, runner, batch_idx, data_batch=None, outputs=None):
                found.extend(outputs[0].pred_instances.label_names)

        built = Runner.from_cfg(config)
        built.register_hook(Collect())
        built.test()
        return found

    route = dict(ovext=command, OVInferencer=inferencer, Runner=runner)[request.param]
    return lambda names, weights=config.load_from: Counter(route(names, weights))


@pytest.mark.usefixtures('unmerged')
def test_no_lvis_class_is_lost(ask):
    """They need many prompts, and among them are ``sink`` and two kinds of ``bow``."""
    names = LVISV1Dataset.METAINFO['classes']
    assert len(names) == 1203
    assert ask(names) == dict.fromkeys(names, NUM_QUERIES)


@pytest.mark.parametrize(
    'name, message',
    [
        ('(x)', re.escape("'(x)' has no tokens")),
        ('猫', "'猫' .* reads English"),
        ('', "'' is blank|'name' must be .*got ''"),
        ('Cat', "'Cat' is repeated"),
    ],
)
def test_an_unusable_name_is_quoted(ask, name, message):
    with pytest.raises(ValueError, match=message):
        ask(['cat', name])


@pytest.mark.usefixtures('unmerged')
def test_llmdets_language_model_is_ignored_and_no_other_key(ask, grounding_config):
    state = load_file(Config.fromfile(grounding_config).load_from)
    state['lmm.model.layers.0.mlp.up_proj.weight'] = state['connector.0.weight'] = torch.ones(3)
    torch.save(dict(meta={}, state_dict=state), 'llmdet.pth')
    assert ask(['cat', 'dog'], 'llmdet.pth') == dict(cat=NUM_QUERIES, dog=NUM_QUERIES)

    state['lmm_adapter.weight'] = state.pop('level_embed')
    torch.save(dict(meta={}, state_dict=state), 'other.pth')
    with pytest.raises(ValueError, match=r'missing \(level_embed\).*unexpected \(lmm_adapter'):
        ask(['cat', 'dog'], 'other.pth')
