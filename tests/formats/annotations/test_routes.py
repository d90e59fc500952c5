"""Each route reads each format, and gives the result of the same boxes in a clean COCO file."""

import importlib
import json
import os
from pathlib import Path

import pytest
from mmengine import Config, init_default_scope
from mmengine.runner import Runner

from mmdet_ovext import config_path
from mmdet_ovext.apis import score_results
from mmdet_ovext.apis.benchmark import run_benchmark
from mmdet_ovext.apis.runs import load_runs
from mmdet_ovext.datasets import BaseNovelDataset, ProbingDataset
from mmdet_ovext.formats import ProbeSource, read_annotations, read_probe_set
from mmdet_ovext.paths import resource_path
from mmdet_ovext.storage import hash_json

FILES = ('train', 'train_base', 'val')


@pytest.fixture
def main(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(resource_path('tools'))
    return lambda line: importlib.import_module('ovext.cli').main(line.split())


def seen_by_the_model(folder, monkeypatch):
    """Load what the own-data config trains and tests on."""
    monkeypatch.setenv('OVEXT_DATA', folder)
    config = Config.fromfile(config_path('ov_dquo/own-data.py'))
    config.train_dataloader.dataset.pseudo_file = None
    config.train_dataloader.dataset.pipeline = config.test_dataloader.dataset.pipeline
    init_default_scope('mmdet')
    loaders = map(Runner.build_dataloader, (config.train_dataloader, config.test_dataloader))
    return [
        (sample.ori_shape, sample.text, truth.labels.tolist(), truth.bboxes.numpy().tolist())
        for loader in loaders
        for item in loader.dataset
        for sample in [item['data_samples']]
        for truth in [sample.gt_instances]
    ]


@pytest.mark.parametrize('layout', ['labelimg', 'yolo', 'roboflow-coco'])
def test_split_gives_training_what_a_clean_file_does(layout, main, write, photos, monkeypatch):
    write(layout, Path('mine'), photos)
    write('coco', Path('clean'), photos)
    clean = 'all.json' if layout == 'labelimg' else 'train.json --val-file clean/valid.json'
    assert main(f'split clean/{clean} --images clean/photos --novel-classes cup --out a') == 0
    assert main('split mine --novel-classes cup --out b') == 0
    expected = seen_by_the_model('a', monkeypatch)
    assert seen_by_the_model('b', monkeypatch) == expected and len(expected) >= 4


def test_split_keeps_a_division_and_says_so(main, write, photos, content, caplog, capsys):
    write('roboflow-voc', Path('mine'), photos)
    assert main('split mine --out a') == 0
    train, _, val = (read_annotations(f'a/{name}.json') for name in FILES)
    assert (content(train), content(val)) == (content(photos[:3]), content(photos[3:5]))
    assert (
        'photos outside its train and val subsets are left out: 1'
        in caplog.text + capsys.readouterr().err
    )
    assert main('split mine --val-fraction 0.5 --out b') == 2
    assert 'mine has the validation set' in capsys.readouterr().err
    assert main('split mine/train --val-file mine/valid --out c') == 0
    assert content(read_annotations('c/val.json')) == content(val)
    assert Path('c/images/valid/e.jpg').samefile('mine/valid/e.jpg')


@pytest.mark.parametrize('refused', [['symlink'], ['symlink', 'link']])
def test_split_where_links_need_a_privilege(refused, main, write, photos, monkeypatch):
    def refuse(*args, **kwargs):
        raise OSError(22, 'A required privilege is not held by the client')

    monkeypatch.setattr(Path, 'symlink_to', refuse)
    for name in refused:
        monkeypatch.setattr(os, name, refuse)
    write('coco', Path('clean'), photos)
    for _ in range(2):
        assert main('split clean/all.json --images clean/photos --out a') == 0
    for _, file, _, _ in photos:
        assert Path('a/images', file).read_bytes() == Path('clean/photos', file).read_bytes()
    assert sorted(os.listdir('a')) == ['images', *(f'{name}.json' for name in FILES)]


@pytest.mark.parametrize('layout', ['yolo', 'roboflow-voc', 'roboflow-coco'])
def test_datasets_train_on_train_and_test_on_val(layout, write, photos, tmp_path):
    def files(dataset):
        paths = [Path(dataset.get_data_info(i)['img_path']) for i in range(len(dataset))]
        return [path.name for path in paths if path.is_file()]

    options = dict(data_root=str(tmp_path), ann_file=write(layout, tmp_path / 'a', photos).name)
    assert files(BaseNovelDataset(**options)) == ['a.jpg', 'b.1.png', 'c c.jpg']
    assert files(BaseNovelDataset(**options, test_mode=True)) == ['d.JPG', 'e.jpg']
    assert files(ProbingDataset(**options, test_mode=True)) == ['d.JPG', 'e.jpg']


@pytest.mark.parametrize('start', ['images\\', 'D:\\mine\\', '/label-studio/upload/1/'])
def test_foreign_names_are_found_on_every_route(start, main, write, photos, tmp_path):
    write('coco', tmp_path, photos)
    clean = Path('all.json').read_text()
    dataset = json.loads(clean)
    detections = json.loads(clean)
    for image, found in zip(dataset['images'], detections['images'], strict=True):
        image['file_name'] = start + image['file_name']
        found['file_name'] = f'photos/{found["file_name"]}'
    Path('all.json').write_text(json.dumps(dataset))
    expected = [f'photos/{photo[1]}' for photo in photos]

    data = read_probe_set(ProbeSource('all.json', 'photos', available_only=True))
    assert [str(data.photo(probe.image_id)) for probe in data.probes] == expected
    for kind in (BaseNovelDataset, ProbingDataset):
        items = kind(ann_file='all.json', data_prefix=dict(img='photos'))
        assert [items.get_data_info(i)['img_path'] for i in range(len(items))] == expected
    assert main('split all.json --images photos --out a') == 0
    [image] = read_annotations('a/val.json')['images']
    assert f'photos/{image["file_name"]}' == expected[image['id']]
    detections['annotations'] = [dict(box, score=0.9) for box in detections['annotations']]
    Path('found.json').write_text(json.dumps(detections))
    assert score_results('found.json', 'all.json')['AP'] == pytest.approx(1)


def test_a_parent_is_asked_for_only_in_a_benchmark_that_asked_for_it(write, photos, tmp_path):
    file = write('roboflow-coco', tmp_path, photos) / 'valid/_annotations.coco.json'
    box = dict(bbox=[0, 0, 5, 5], score=0.5)
    boxes = [dict(box, image_id=i, category_id=c) for i in (0, 1) for c in (1, 2, 3)]
    (tmp_path / 'found.json').write_text(json.dumps(boxes))
    results = dict(mine=tmp_path / 'found.json')
    summary = run_benchmark([], ProbeSource(file), tmp_path / 'out', results=results, resamples=0)
    assert summary['rows'][0]['metrics']['negative_prompts'] == 3

    asked = [(image, ['things', 'cat', 'cup', 'traffic cone']) for image in (0, 1)]
    boxes += [dict(box, image_id=i, category_id=0) for i in (0, 1)]
    (tmp_path / 'found.json').write_text(json.dumps(boxes))
    summary['prompts'] = f'8 ({hash_json(asked)[:16]})'  # as 0.3.0 wrote it
    (tmp_path / 'out/benchmark.json').write_text(json.dumps(summary))
    [run] = load_runs(tmp_path / 'out')
    assert [answer.category_id for answer in run.answers] == [0, 1, 2, 3] * 2
