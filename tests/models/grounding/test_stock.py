"""mmdet's own configs and classes, probed one class at a time, against ours with no sinks."""

import copy
import json
import shutil
from string import ascii_lowercase
from types import SimpleNamespace

import pytest
import skimage.data
import torch
import transformers
from mmdet.registry import MODELS
from mmengine import Config
from mmengine.registry import init_default_scope
from mmengine.runner import Runner
from PIL import Image

from mmdet_ovext import OVInferencer
from mmdet_ovext.apis import score_results
from mmdet_ovext.apis.benchmark import run_benchmark
from mmdet_ovext.formats import ProbeSource

NAMES = ('cat', 'st. bernard', 'bow_(weapon)')
PROBING = """
test_dataloader = dict(dataset=dict(type='ProbingDataset'))
test_cfg = dict(type='PerClassTestLoop')
test_evaluator = dict(type='BackgroundFPMetric')
"""
BASES = dict(
    GroundingDINO='grounding_dino/grounding_dino_swin-t_pretrain_obj365_goldg_cap4m.py',
    GLIP='glip/glip_atss_swin-t_fpn_dyhead_pretrain_obj365-goldg-cc3m-sub.py',
)


def save_bert(folder, width):
    words = ['[PAD]', '[UNK]', '[CLS]', '[SEP]', '[MASK]', '.', '?', 'cat', *ascii_lowercase]
    words += [f'##{letter}' for letter in ascii_lowercase]
    sizes = dict(hidden_size=width, num_hidden_layers=1, num_attention_heads=2, intermediate_size=8)
    config = transformers.BertConfig(vocab_size=len(words), **sizes)
    transformers.BertModel(config).save_pretrained(folder)
    (folder / 'vocab.txt').write_text('\n'.join(words))
    return str(folder)


def shrunken(kind, folder):
    """mmdet fixes the widths of both heads, and for GLIP that of BERT."""
    bert = save_bert(folder / 'bert', 768 if kind == 'GLIP' else 16)
    model = dict(
        language_model=dict(name=bert),
        backbone=dict(embed_dims=8, depths=[1, 1, 1, 1], num_heads=[1, 1, 2, 2]),
        neck=dict(in_channels=[16, 32, 64]),
        test_cfg=dict(max_per_img=10),
    )
    if kind == 'GLIP':
        model['language_model'].update(max_tokens=16)
        return dict(model, bbox_head=dict(lang_model_name=bert, num_dyhead_blocks=1))
    return dict(model, num_queries=20, encoder=dict(num_layers=1), decoder=dict(num_layers=1))


def write(config, path):
    path.write_text(config.pretty_text)
    return path


@pytest.fixture(scope='module', params=BASES)
def case(request, grounding, tmp_path_factory):
    """Three photos of three shapes. The true boxes are some of the seeded model's own."""
    kind, folder = request.param, tmp_path_factory.mktemp('stock')
    (folder / 'user.py').write_text(f'_base_ = {"mmdet::" + BASES[kind]!r}{PROBING}')
    config, ann = Config.fromfile(folder / 'user.py'), folder / 'ann.json'
    dataset = dict(data_root=str(folder), ann_file=str(ann), data_prefix=dict(img=''))
    loader = dict(dataset=dataset, batch_size=2, num_workers=0, persistent_workers=False)
    config.merge_from_dict(dict(model=shrunken(kind, folder), test_dataloader=loader))
    config.test_dataloader.dataset.pipeline[1].scale = (64, 128)
    config.test_evaluator.update(ann_file=str(ann), outfile=str(folder / 'boxes.json'))
    config.update(load_from=str(folder / 'seeded.pth'), work_dir=str(folder), log_level='ERROR')

    init_default_scope('mmdet')
    state = grounding.seed_weights(MODELS.build(copy.deepcopy(config.model))).state_dict()
    for key in state.keys() & {'decoder.norm.weight', 'decoder.norm.bias'}:
        state[key] /= 16  # plain dot products would saturate, and tie at a score of 1
    # As in the published files.
    state['language_model.language_backbone.body.model.embeddings.position_ids'] = torch.arange(9)
    state.pop('dn_query_generator.label_embedding.weight', None)
    torch.save(state, config.load_from)

    ours = copy.deepcopy(config)
    ours.model.type = f'Sink{kind}'
    inferencer, images, boxes = OVInferencer(write(ours, folder / 'ours.py'), device='cpu'), [], []
    for i, size in enumerate([(60, 40), (50, 50), (40, 56)]):
        Image.fromarray(skimage.data.chelsea()).resize(size).save(folder / f'{i}.png')
        images.append(dict(id=i, file_name=f'{i}.png', width=size[0], height=size[1]))
        [result] = inferencer(folder / f'{i}.png', NAMES[i], per_class=True, score_thr=0)
        x1, y1, x2, y2 = result.pred_instances.bboxes[i].tolist()
        boxes.append(dict(image_id=i, category_id=i, bbox=[x1, y1, x2 - x1, y2 - y1]))
    categories = [dict(id=i, name=name) for i, name in enumerate(NAMES)]
    ann.write_text(json.dumps(dict(images=images, annotations=boxes, categories=categories)))

    keys = {k.removeprefix('bgfp/'): v for k, v in Runner.from_cfg(config).test().items()}
    yield SimpleNamespace(config=config, folder=folder, ann=ann, keys=keys)
    shutil.rmtree(folder / 'bert')  # mmengine's visualizer goes on writing to the rest
    (folder / 'seeded.pth').unlink()


def assert_same_figures(actual, expected):
    def unrounded(keys):
        return {key: value for key, value in keys.items() if not key.startswith('score_thr')}

    assert unrounded(actual) == pytest.approx(unrounded(expected), abs=1e-4)


def test_the_figures_are_those_of_score_and_of_our_detector(case, tmp_path):
    assert case.keys == score_results(case.folder / 'boxes.json', case.ann)
    assert 0 < case.keys['AP'] < 1 and 0 < case.keys['thr_fpr0.25'] < case.keys['thr_fpr0.01'] < 1
    assert (case.keys['positive_prompts'], case.keys['negative_prompts']) == (3, 6)

    models = [write(case.config, tmp_path / 'stock.py'), case.folder / 'ours.py']
    options = dict(sinks=[0], resamples=0, device='cpu')
    summary = run_benchmark(models, ProbeSource(case.ann, case.folder), tmp_path, **options)
    assert [row['name'] for row in summary['rows']] == ['stock', 'ours']
    for row in summary['rows']:
        assert_same_figures(row['metrics'], case.keys)


@pytest.mark.parametrize('case', ['GroundingDINO'], indirect=True)
class TestGroundingDINO:
    @pytest.mark.parametrize('dataset', ['ProbingDataset', 'CocoDataset'])
    def test_all_classes_in_one_prompt_are_refused(self, dataset, case):
        config = copy.deepcopy(case.config)
        config.test_cfg.type = 'TestLoop'
        config.test_dataloader.dataset.pipeline.pop(2)  # LoadAnnotations
        config.test_dataloader.dataset.update(type=dataset, metainfo=dict(classes=NAMES))
        complete = json.loads(case.ann.read_text())
        for number, box in enumerate(complete['annotations']):
            box.update(id=number, area=1)
        (case.folder / 'complete.json').write_text(json.dumps(complete))
        config.test_dataloader.dataset.ann_file = 'complete.json'
        with pytest.raises(ValueError, match='another protocol.*ProbingDataset.*PerClassTestLoop'):
            Runner.from_cfg(config).test()

    def test_sinks_are_not_ignored(self, case):
        config = copy.deepcopy(case.config)
        config.test_dataloader.dataset.pipeline.append(dict(type='SinkPromptTransform'))
        with pytest.raises(ValueError, match='ignores attention sinks'):
            Runner.from_cfg(config).test()

    def test_tta_says_which_detector_takes_it(self, case):
        config = copy.deepcopy(case.config)
        config.model, config.load_from = dict(type='DetTTAModel', module=config.model), None
        with pytest.raises(ValueError, match="for --tta, set model.type to 'SinkGroundingDINO'"):
            Runner.from_cfg(config).test()

    def test_two_ranks(self, case, run_tool, tmp_path):
        config, outfile = write(case.config, tmp_path / 'stock.py'), tmp_path / 'boxes.json'
        options = ['--cfg-options', f'test_evaluator.outfile={outfile}']
        run_tool('dist_test.sh', config, case.config.load_from, 2, *options)
        assert_same_figures(score_results(outfile, case.ann), case.keys)
