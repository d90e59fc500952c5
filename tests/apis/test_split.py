"""Splitting, through the command."""

import importlib
import json
from pathlib import Path

import pytest
from mmdet.registry import DATASETS
from mmengine import Config, init_default_scope

from mmdet_ovext import config_path
from mmdet_ovext.formats import read_annotations
from mmdet_ovext.paths import resource_path

OWN = 'mine.json --images photos --novel-classes bus'


def boxes(dataset):
    names = {category['id']: category['name'] for category in dataset['categories']}
    return sorted(
        (b['image_id'], names[b['category_id']], b['bbox']) for b in dataset['annotations']
    )


def marked(dataset, split):
    return [category['id'] for category in dataset['categories'] if category['split'] == split]


def save(name, numbers, categories=((7, 'ant'), (3, 'bus'))):
    """Each photo has a box of each class."""
    Path('photos').mkdir(exist_ok=True)
    for number in numbers:
        Path(f'photos/{number}.jpg').touch()
    dataset = dict(
        images=[dict(id=i, file_name=f'{i}.jpg', width=99, height=99) for i in numbers],
        categories=[dict(id=c, name=text) for c, text in categories],
        annotations=[
            dict(image_id=i, category_id=c, bbox=[i, c, 5, 5], segmentation=[[0, 0, 1, 1, 2, 0]])
            for i in numbers
            for c, _ in categories
        ],
    )
    Path(name).write_text(json.dumps(dataset))
    return dataset


@pytest.fixture
def main(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(resource_path('tools'))
    return importlib.import_module('ovext.cli').main


@pytest.fixture
def split(main):
    def split(options, *paths, out='out'):
        assert main(['split', *map(str, paths), *options.split(), '--out', out]) == 0
        return [read_annotations(f'{out}/{name}.json') for name in ('train', 'train_base', 'val')]

    return split


def test_own_file_is_divided_and_its_base_file_has_nothing_novel(split, capsys):
    source = save('mine.json', range(10))
    train, base, val = split(OWN)
    assert (len(train['images']), len(val['images'])) == (8, 2)
    assert sorted(boxes(train) + boxes(val)) == boxes(source)
    assert boxes(base) == [box for box in boxes(train) if box[1] == 'ant']
    assert (marked(val, 'base'), marked(val, 'novel')) == ([7], [3])
    text = Path('out/train_base.json').read_text()
    assert 'bus' not in text and 'segmentation' not in text
    assert Path('out/images/9.jpg').samefile('photos/9.jpg')
    assert capsys.readouterr().out.splitlines() == [
        'train.json: 8 images, 8 boxes of 1 base classes, 8 boxes of 1 novel classes',
        'train_base.json: 8 images, 8 boxes of 1 base classes',
        'val.json: 2 images, 2 boxes of 1 base classes, 2 boxes of 1 novel classes',
    ]
    assert split(OWN)[2] == val != split(f'{OWN} --seed 1', out='other')[2]


def test_every_novel_option_counts(split):
    save('mine.json', range(10), [(1, 'ant'), (2, 'bus'), (3, 'yak')])
    _, base, _ = split(f'{OWN} --novel-classes yak')
    assert {box[1] for box in boxes(base)} == {'ant'}


def test_another_split_does_not_replace_the_first(main, split, capsys):
    save('mine.json', range(10))
    first = split(OWN)
    assert main(['split', *OWN.replace('bus', 'ant').split(), '--out', 'out']) == 2
    assert 'out/train.json exists and holds other data' in capsys.readouterr().err
    assert read_annotations('out/train_base.json') == first[1]


def test_a_validation_file_may_have_its_own_ids_and_the_only_novel_boxes(split):
    save('mine.json', [1, 2], [(7, 'ant'), (8, 'yak')])
    source = save('val.json', [3], [(1, 'bus'), (2, 'ant')])
    train, base, val = split(f'{OWN} --val-file val.json')
    assert train == base and marked(base, 'base') == [7, 8]
    assert (boxes(val), marked(val, 'novel')) == (boxes(source), [1])


@pytest.mark.parametrize(
    ('options', 'message'),
    [
        (f'{OWN} buss', "mine.json: unknown class 'buss'"),
        (f'{OWN} ant', 'mine.json: no box of a base class'),
        (f'{OWN} --val-fraction 0.01', 'leaves none of its 10 photos'),
        (f'{OWN} --val-fraction nan', 'leaves none of its 10 photos'),
        (f'{OWN} --val-file mine.json', "10 of its photos, such as '0.jpg', are in mine.json too"),
        (f'{OWN} --val-file val.json', "not named as novel: ['yak']"),
        (f'{OWN} --val-file val.json --seed 1', '--seed have no meaning'),
        (f'{OWN} --benchmark ov-coco', '--images has no meaning with --benchmark ov-coco'),
        ('mine.json', 'give the folder of the photos of mine.json as images (--images)'),
        ('mine.json --images .', '.jpg: no such photo, though mine.json lists it'),
        ('val.json --images photos --out .', 'val.json: the output val.json could overwrite'),
        (f'{OWN} --out .', 'val.json exists and holds other data'),
        (f'{OWN} --out taken', 'taken/images exists and is not photos'),
        ('. --benchmark ov-lvis', 'lvis_v1_train.json: no such file'),
    ],
)
def test_bad_input_is_one_line_and_writes_nothing(main, options, message, capsys):
    save('mine.json', range(10))
    save('val.json', range(10, 15), [(1, 'bus'), (2, 'yak')])
    Path('taken/images').mkdir(parents=True)
    before = {path: path.stat().st_size for path in Path().rglob('*')}
    assert main(['split', '--out', 'out', *options.split()]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert message in line
    assert {path: path.stat().st_size for path in Path().rglob('*')} == before


def test_ov_coco(split, shared):
    _, base, val = split('--benchmark ov-coco', shared / 'coco')
    novel = [5, 6, 17, 18, 21, 22, 28, 32, 36, 41, 47, 49, 61, 63, 76, 81, 87]
    assert (marked(val, 'novel'), len(val['categories'])) == (novel, 65)
    assert marked(base, 'base') == marked(val, 'base')
    source = json.loads((shared / 'coco/annotations/instances_train2017.json').read_bytes())
    names = {category['name'] for category in base['categories']}
    assert boxes(base) == [box for box in boxes(source) if box[1] in names]
    assert {image['id'] for image in val['images']} == {box[0] for box in boxes(val)}


def test_ov_lvis_keeps_no_trace_of_a_rare_class(split, shared):
    Path('annotations').mkdir()
    for name in ('train', 'val'):
        Path(f'annotations/lvis_v1_{name}.json').symlink_to(shared / 'lvis/lvis_val_100.json')
    train, base, val = split('. --benchmark ov-lvis')
    rare = {c['id'] for c in val['categories'] if c['frequency'] == 'r'}

    def mentioned(dataset):
        absent = {c for image in dataset['images'] for c in image['neg_category_ids']}
        return absent | {box['category_id'] for box in dataset['annotations']}

    assert set(marked(val, 'novel')) == rare and len(val['annotations']) == 977
    assert mentioned(base) == mentioned(train) - rare != mentioned(train)
    assert len(base['categories']) == 1230 - len(rare)


def test_the_mini_config_reads_what_comes_from_voc(split, shared, monkeypatch):
    split('--benchmark ov-voc --image-sets val --val-fraction 0.5', shared / 'voc12_xml')
    monkeypatch.setenv('OVEXT_VOC', 'out')
    cfg = Config.fromfile(config_path('_base_/datasets/ov-voc.py'))
    init_default_scope('mmdet')
    train = DATASETS.build(dict(cfg.train_dataloader.dataset, pseudo_file=None))
    val = DATASETS.build(cfg.val_dataloader.dataset)
    assert len(train[0]['data_samples'].text) == 15
    assert (len(val), len(val[0]['data_samples'].text)) == (15, 20)
