"""Closed-set configs and plain functions as rows of a benchmark."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from mmdet.registry import MODELS
from mmengine.config import Config
from mmengine.registry import DefaultScope
from mmengine.runner import Runner
from mmengine.structures import InstanceData
from torch import nn

from mmdet_ovext.apis.benchmark import run_benchmark
from mmdet_ovext.apis.inference.closed_set import answer_names, closed_set_classes
from mmdet_ovext.apis.model_index import resolve_model
from mmdet_ovext.apis.runs import load_runs
from mmdet_ovext.formats import ProbeSource

BGR = ('blue', 'green', 'red')


@pytest.fixture
def retinanet(stock_config, data, tmp_path):
    """A seeded RetinaNet whose metainfo lists the classes in another order than the file."""
    config = Config.fromfile(stock_config)
    for key in ('train_dataloader', 'train_cfg', 'optim_wrapper', 'param_scheduler'):
        config[key] = None
    for number, box in enumerate(data.dataset['annotations'], start=1):
        box.update(id=number, area=120)
    data.ann.write_text(json.dumps(data.dataset))
    dataset = config.test_dataloader.dataset
    dataset.update(ann_file=str(data.ann), data_prefix=dict(img=str(data.photos)))
    dataset.update(metainfo=dict(classes=BGR), test_mode=True)
    config.model.bbox_head.update(num_classes=3)
    config.model.bbox_head.anchor_generator.update(scales=[1.4], ratios=[3])
    config.model.test_cfg.max_per_img = 48
    config.update(custom_hooks=[], load_from=str(tmp_path / 'seeded.pth'), work_dir=str(tmp_path))
    config.test_evaluator.update(type='BackgroundFPMetric', ann_file=str(data.ann))
    torch.manual_seed(0)
    with DefaultScope.overwrite_default_scope('mmdet'):
        torch.save(MODELS.build(config.model).state_dict(), config.load_from)
    return config


def write(config):
    Path('retinanet.py').write_text(config.pretty_text)
    return 'retinanet.py'


def test_a_closed_set_row_equals_the_metric(ovext, retinanet, data):
    command = ['benchmark', '--model', write(retinanet), *data.options, '--resamples', '0']
    assert ovext(*command, '--out', 'all') == 0
    [row] = json.loads(Path('all/benchmark.json').read_text())['rows']
    keys = Runner.from_cfg(retinanet).test()
    assert {f'bgfp/{key}': value for key, value in row['metrics'].items()} == keys
    assert keys['bgfp/negative_prompts'] == 48 and keys['bgfp/boxes_score0.25'] > 48
    assert keys['bgfp/AP50'] > 0
    [log] = Path(retinanet.work_dir).glob('2*/2*.json')
    assert keys.items() <= json.loads(log.read_text()).items()

    assert ovext(*command, '--out', 'some', '--classes', 'blue', 'red') == 0
    [whole], [part] = load_runs('all'), load_runs('some')
    scores = {answer.prompt: answer.scores.tolist() for answer in whole.answers}
    assert len(part.answers) == 48
    assert all(answer.scores.tolist() == scores[answer.prompt] for answer in part.answers)


def test_a_closed_set_detector_must_know_its_labels(ovext, retinanet, data, capsys):
    dataset = retinanet.test_dataloader.dataset
    dataset.ann_file = 'elsewhere.json'
    options = [*data.options, '--max-images', '2', '--resamples', '0']
    assert ovext('benchmark', '--model', write(retinanet), *options) == 0
    for classes, message in [
        (BGR[::-1], 'other settings: labels'),
        (('blue', 'green', 'pink'), "no label for ['red']"),
        (BGR[:2], 'the model has 3 classes, but its test dataset has 2'),
    ]:
        dataset.metainfo.classes = classes
        fresh = ['--out', 'fresh'] if 'pink' in classes else []
        assert ovext('benchmark', '--model', write(retinanet), *options, *fresh) == 2
        assert message in capsys.readouterr().err


def test_mmdets_lvis_config_has_the_names_of_the_real_file(shared, tmp_path):
    name = 'mmdet::lvis/mask-rcnn_r50_fpn_sample1e-3_ms-1x_lvis-v1.py'
    listed = json.loads((shared / 'lvis/lvis_v1_train_cat_info.json').read_text())
    expected = tuple(c['name'] for c in sorted(listed, key=lambda c: c['id']))
    assert closed_set_classes(resolve_model(name, tmp_path).config, nn.Identity()) == expected


@pytest.mark.parametrize(('kind', 'end'), [('CocoDataset', 9), ('VOCDataset', 10)])
def test_a_voc_detector_names_the_last_pixel_of_a_box(kind, end):
    config = Config(dict(test_dataloader=dict(dataset=dict(type=kind))))
    boxes = torch.tensor([[2.0, 2, 9, 9]])
    found = InstanceData(bboxes=boxes, scores=torch.ones(1), labels=torch.tensor([2]))
    assert answer_names(found, BGR, ['red'], config).bboxes.tolist() == [[2, 2, end, end]]


def find_patch(image, name, false_score=0.6):
    """The function that Hallucinator stands for without sinks."""
    y, x, channel = np.nonzero(image)
    score = image.max() / 255 if name == BGR[channel[0]] else false_score
    image[:] = 0  # which the next prompt must not see
    return [[x.min(), y.min(), x.max() + 1, y.max() + 1, score]]


@pytest.fixture
def run(data, tmp_path):
    def run(function, models=()):
        source, options = ProbeSource(data.ann, data.photos), dict(sinks=[0], resamples=0)
        detectors = {'mine': function}
        return run_benchmark(models, source, tmp_path / 'out', detectors=detectors, **options)

    return run


def test_a_function_gets_the_row_of_the_same_detector_in_mmdet(run, toy, tmp_path):
    inside, outside = run(find_patch, [toy()])['rows']
    assert outside['name'] == 'mine' and outside['metrics'] == pytest.approx(inside['metrics'])
    assert outside['metrics']['AP_fpr0.05'] == pytest.approx(38 / 101)  # 3 of 8 outscore 0.6
    assert [len(run.answers) for run in load_runs(tmp_path / 'out')] == [72, 72]


def test_a_function_continues_only_its_own_run(run):
    asked = []

    def crashing(image, name):
        asked.append(name)
        if len(asked) == 31:
            raise KeyboardInterrupt
        return torch.tensor(find_patch(image, name), requires_grad=True)

    with pytest.raises(KeyboardInterrupt):
        run(crashing)
    for other in (
        lambda image, name: find_patch(image, name, false_score=0.5),
        lambda image, name: np.add(find_patch(image, name), [0, 0, 5, 0, 0]),
        lambda image, name: [],
    ):
        with pytest.raises(ValueError, match="another detector: 'mine' now gives other boxes"):
            run(other)
    [row] = run(crashing)['rows']
    assert len(asked) == 31 + 3 + 14 * 3  # one stored photo again, then the other 14
    assert row['metrics']['AP_fpr0.05'] == pytest.approx(38 / 101)


@pytest.mark.parametrize(
    ('answer', 'message'),
    [
        (None, 'a NoneType'),
        (dict(boxes=[]), 'a dict'),
        ([1, 2, 3, 4, 0.5], r'an array of shape \(5,\)'),
        (np.zeros((2, 6)), r'an array of shape \(2, 6\)'),
        ([[1, 2, 3, 4, np.nan]], 'a NaN'),
        ([[5, 2, 3, 4, 0.5]], 'a box that ends before it starts'),
    ],
)
def test_a_malformed_answer_is_named(answer, message, run):
    with pytest.raises(ValueError, match=f"asked for 'red', the detector returned {message}"):
        run(lambda image, name: answer)


def test_a_function_in_the_wrong_place(run):
    with pytest.raises(ValueError, match='a function needs a name'):
        run(find_patch, [find_patch])
    with pytest.raises(ValueError, match='must be a function'):
        run('weights.pt')
