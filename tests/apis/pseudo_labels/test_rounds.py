import importlib
import shutil
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from mmengine import Config
from mmengine.runner import EpochBasedTrainLoop, Runner
from PIL import Image

from mmdet_ovext.apis.pseudo_labels import pseudo_label, stages
from mmdet_ovext.apis.pseudo_labels.oln_photos import OLNPhotos
from mmdet_ovext.apis.pseudo_labels.photos import known_objects
from mmdet_ovext.formats import read_json
from mmdet_ovext.paths import resource_path
from mmdet_ovext.storage import write_json

CONFIG = """
_base_ = [__import__('mmdet_ovext').config_path('open_world/oln-mini_clip-r50_ov-voc.py')]
model = dict(
    backbone=dict(_delete_=True, type='ResNet', depth=18, base_channels=4, stem_channels=4,
                  out_indices=(2, 3)),
    neck=dict(in_channels=[16, 32], out_channels=8, norm_cfg=None),
    rpn_head=dict(in_channels=8, feat_channels=8, anchor_generator=dict(scales=[2])),
    roi_head=dict(bbox_roi_extractor=dict(out_channels=8),
                  bbox_head=dict(in_channels=8, fc_out_channels=8)))
load, resize = dict(type='LoadImageFromFile'), dict(type='Resize', scale=(96, 96))
boxes, pack = dict(type='LoadAnnotations'), dict(type='PackOVInputs')
train_dataloader = dict(batch_size=6, dataset=dict(pipeline=[load, boxes, resize, pack]))
test_dataloader = dict(dataset=dict(pipeline=[load, resize, pack]))
train_cfg = dict(max_epochs=2)
param_scheduler = []
log_level = 'WARNING'
pseudo_labels = dict(boxes_per_image=2, seeds_per_image=1,
                     later_rounds=dict(train_cfg=dict(max_epochs=1)))
"""


@pytest.fixture(scope='module', autouse=True)
def quick_runners():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Config, 'pretty_text', '')  # formatting it takes longer than the training
        patch.setattr(Runner, '_log_env', lambda *_: None)
        yield


@pytest.fixture(scope='module')
def finished(tmp_path_factory):
    """Twelve drawn photos, of which the last two have no base box, and two rounds on them."""
    root = tmp_path_factory.mktemp('my data')
    (root / 'images').mkdir()
    rng, images, boxes = np.random.default_rng(0), [], []
    for i in range(12):
        pixels = rng.integers(0, 80, (80, 120, 3), dtype=np.uint8)
        for category, x, y in [(2, 70, 3 * i), (1, i, 4), (1, 5, 50)][: 3 if i < 10 else 1]:
            pixels[y : y + 25, x : x + 30] += rng.integers(60, 170, 3, dtype=np.uint8)
            boxes.append(dict(image_id=f'p{i}', category_id=category, bbox=[x, y, 30, 25]))
        Image.fromarray(pixels).save(root / f'images/{i}.png')
        images.append(dict(id=f'p{i}', file_name=f'{i}.png', width=120, height=80))
    categories = [dict(id=1, name='crate'), dict(id=2, name='pallet')]
    write_json(root / 'train.json', dict(images=images, categories=categories, annotations=boxes))
    (root / 'oln.py').write_text(CONFIG)
    label(root)
    return root


@pytest.fixture
def root(finished, tmp_path):
    """A copy in another place, run and all."""
    return shutil.copytree(finished, tmp_path / 'copy')


def label(root, out='out', **options):
    options = {'novel_classes': ['pallet'], 'config': root / 'oln.py', **options}
    return pseudo_label(root / 'train.json', root / 'images', root / out, **options)


def edit(path, change):
    content = read_json(path)
    change(content)
    write_json(path, content)


def started(caplog):
    lines = caplog.messages
    caplog.clear()
    return [line.removesuffix(': started') for line in lines if line.endswith(': started')]


@pytest.fixture
def epochs(monkeypatch):
    """What each epoch trains on, and the weights that it starts from."""
    seen, run_epoch = [], EpochBasedTrainLoop.run_epoch

    def spy(loop):
        dataset = loop.dataloader.dataset
        items = [dataset.get_data_info(i) for i in range(len(dataset))]
        unknown = sum(box['bbox_label'] < 0 for item in items for box in item['instances'])
        start = loop.runner.model.rpn_head.rpn_conv.weight.detach().clone()
        seen.append(SimpleNamespace(number=loop.epoch + 1, unknown=unknown, start=start))
        run_epoch(loop)

    monkeypatch.setattr(EpochBasedTrainLoop, 'run_epoch', spy)
    return seen


def test_outputs(finished):
    out = finished / 'out'
    labels = read_json(out / 'pseudo.json')
    assert labels == read_json(out / 'round2/pseudo.json') != read_json(out / 'round1/pseudo.json')
    counts = Counter(box['image_id'] for box in labels)
    assert len(labels) == 24 and max(counts.values()) <= 3
    for box in labels:
        x, y, width, height = box['bbox']
        assert 0 <= x < x + width <= 120.01 and 0 <= y < y + height <= 80.01
    assert len({box['weight'] for box in labels}) > 12
    assert Image.open(out / 'contact_sheet.jpg').size == (1920, 640)
    rounds = read_json(out / 'report.json')['rounds']
    assert [(row['round'], row['novel_objects']) for row in rounds] == [(1, 12), (2, 12)]
    assert {'p10', 'p11'} & set(counts)  # the photos with no base box


def test_novel_annotations_have_no_influence(root, epochs):
    def forget(dataset):
        dataset['annotations'] = [b for b in dataset['annotations'] if b['category_id'] == 1]
        del dataset['categories'][1]

    edit(root / 'train.json', forget)
    report = label(root, 'again', novel_classes=())
    for name in ('round1/pseudo.json', 'pseudo.json', 'run.json'):
        assert (root / 'again' / name).read_bytes() == (root / 'out' / name).read_bytes()
    assert 'recall' not in report['rounds'][0] and 'auc_against_random_boxes' not in report

    assert [(epoch.number, epoch.unknown) for epoch in epochs] == [(1, 0), (2, 0), (1, 24)]
    first = torch.load(root / 'again/round1/oln.pth')
    assert epochs[2].start.equal(first['rpn_head.rpn_conv.weight'])


def test_a_killed_run_goes_on_at_its_stage(root, finished, monkeypatch, caplog):
    caplog.set_level('INFO', 'mmdet_ovext')

    def killed(*args):
        raise KeyboardInterrupt

    shutil.rmtree(root / 'out/round2')
    (root / 'out/pseudo.json').unlink()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(stages, 'write_pseudo_labels', killed)
        label(root)
    assert len(started(caplog)) == 4 and not (root / 'out/pseudo.json').exists()
    label(root)
    assert started(caplog) == ['round2/pseudo.json']
    assert read_json(root / 'out/pseudo.json') == read_json(finished / 'out/pseudo.json')


def test_killed_training_goes_on_at_its_epoch_in_a_moved_folder(root, epochs, monkeypatch):
    run_epoch = EpochBasedTrainLoop.run_epoch

    def once(loop):
        if loop.epoch:
            raise KeyboardInterrupt
        run_epoch(loop)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(EpochBasedTrainLoop, 'run_epoch', once)
        label(root, 'killed', rounds=1)
    (root / 'killed').rename(root / 'moved')
    label(root, 'moved', rounds=1)
    assert [epoch.number for epoch in epochs] == [1, 2]
    assert not epochs[1].start.equal(epochs[0].start)


def test_seeds_are_filtered_weighed_and_trained_on(root, epochs):
    places = [[0, 4, 30, 25], [70, 0, 30, 25], [70, 50, 30, 25]]  # the best is a base box
    seeds = [dict(image_id='p0', bbox=box, score=1 - i / 4) for i, box in enumerate(places)]
    write_json(root / 'seeds.json', seeds)
    report = label(root, 'seeded', seeds=root / 'seeds.json', rounds=1)
    assert [box['bbox'] for box in read_json(root / 'seeded/round0/pseudo.json')] == [places[1]]
    assert [epoch.unknown for epoch in epochs] == [1, 1]
    assert report['rounds'][0]['recall'] == 1 / 12


def test_no_box_may_pass_the_filters(root):
    (root / 'oln.py').write_text(CONFIG + "pseudo_labels['filter'] = dict(min_area=1)")
    assert label(root, 'none', rounds=1)['rounds'][0]['recall'] == 0
    assert read_json(root / 'none/pseudo.json') == []


@pytest.mark.parametrize('changed', ['base boxes', 'photos', 'config', 'seeds', 'initial weights'])
def test_stages_of_other_inputs_are_never_reused(root, finished, changed):
    options = {}
    if changed == 'base boxes':
        edit(root / 'train.json', lambda dataset: dataset['annotations'].pop(1))
    elif changed == 'photos':
        shutil.copy(root / 'images/0.png', root / 'images/1.png')
    elif changed == 'config':
        (root / 'oln.py').write_text(CONFIG.replace('boxes_per_image=2', 'boxes_per_image=1'))
    else:
        write_json(root / 'file', [])
        options = {'seeds' if changed == 'seeds' else 'soco_weights': root / 'file'}
    with pytest.raises(ValueError, match=f'differs in its {changed}: choose another'):
        label(root, **options)
    for name in ('run.json', 'known.json'):
        assert read_json(root / 'out' / name) == read_json(finished / 'out' / name)


@pytest.mark.parametrize(
    ('options', 'message'),
    [
        (dict(novel_classes=['palet']), "unknown class 'palet'"),
        (dict(novel_classes=['pallet', 'crate']), '0 boxes of base classes'),
        (dict(rounds=0), 'at least 1'),
        (dict(out='.'), 'could overwrite this input'),
        (dict(out='out/round1'), 'holds files, but no run'),
        (dict(out='out/pseudo.json'), 'is a file'),
    ],
)
def test_bad_arguments(root, options, message):
    with pytest.raises(ValueError, match=message):
        label(root, **options)


@pytest.mark.parametrize(
    ('line', 'message'),
    [
        ("pseudo_labels['filter'] = dict(min_aera=0)", 'min_aera'),
        ("pseudo_labels['estimator'] = dict(rnak=8)", 'rnak'),
        ("pseudo_labels['estimator'] = dict(centre=0)", 'centre'),
        ("pseudo_labels['boxes_per_image'] = -1", 'boxes_per_image'),
        ("pseudo_labels['later_rounds'] = None", 'later_rounds'),
        ('pseudo_labels = None', 'no pseudo_labels'),
    ],
)
def test_bad_settings_fail_before_training(root, line, message):
    (root / 'oln.py').write_text(CONFIG + line)
    with pytest.raises(ValueError, match=rf'oln\.py: .*{message}'):
        label(root, 'new')
    assert not (root / 'new').exists()


def test_a_missing_photo_fails_before_training(root):
    (root / 'images/11.png').unlink()
    with pytest.raises(FileNotFoundError, match=r'11\.png: no such photo, which .*train\.json'):
        label(root, 'new')
    assert not (root / 'new').exists()


@pytest.mark.parametrize(
    ('spoil', 'message'),
    [
        (lambda path: path.write_bytes(b''), 'not a photo'),
        (lambda path: Image.new('RGB', (80, 120)).save(path), 'the upright photo is 80 x 120'),
    ],
)
def test_a_bad_photo_with_no_base_box_fails_before_training(root, epochs, spoil, message):
    spoil(root / 'images/11.png')
    with pytest.raises(ValueError, match=rf'11\.png: {message}'):
        label(root, 'new')
    assert not epochs


def test_boxes_given_as_shares_of_the_photo_are_refused(root):
    edit(root / 'train.json', lambda d: [b.update(bbox=[0, 0, 0.4, 0.3]) for b in d['annotations']])
    with pytest.raises(ValueError, match=r'train\.json: its boxes, .* look normalised'):
        label(root, 'new')


def test_a_class_marked_as_novel_is_never_learned_from(root):
    edit(root / 'train.json', lambda dataset: dataset['categories'][1].update(split='novel'))
    with pytest.raises(ValueError, match="'crate' has no 'split'"):
        label(root, 'new', novel_classes=())


def test_lviss_rare_classes_are_learned_from_only_if_named(root):
    def as_lvis(dataset):
        for category, frequency in zip(dataset['categories'], 'fr', strict=True):
            category['frequency'] = frequency

    edit(root / 'train.json', as_lvis)
    with pytest.raises(ValueError, match="1 of LVIS's rare classes, such as 'pallet'"):
        label(root, 'new', novel_classes=())
    assert label(root) == read_json(root / 'out/report.json')  # held out by name
    with pytest.raises(ValueError, match='differs in its base boxes'):
        label(root, novel_classes=(), base_classes=['crate', 'pallet'])


@pytest.mark.parametrize('content', [dict(format_version=1, lr=0.1), ['a list']])
def test_another_programs_run_json_is_left_alone(root, content):
    write_json(root / 'theirs/run.json', content)
    with pytest.raises(ValueError, match='holds files, but no run'):
        label(root, 'theirs')
    assert read_json(root / 'theirs/run.json') == content


def test_labels_without_their_rounds_are_not_passed_off_as_another_runs(root):
    for number in (1, 2):
        shutil.rmtree(root / f'out/round{number}')
    with pytest.raises(ValueError, match='differs in its base boxes'):
        label(root, novel_classes=['crate'])


def test_the_command_holds_out_marked_classes_and_prints_the_report(root, capsys, monkeypatch):
    monkeypatch.syspath_prepend(resource_path('tools'))
    main = importlib.import_module('ovext.cli').main

    def mark(dataset):
        for category, split in zip(dataset['categories'], ('base', 'novel'), strict=True):
            category['split'] = split

    edit(root / 'train.json', mark)
    paths = {'--images': 'images', '--out': 'out', '--config': 'oln.py'}
    options = [str(part) for flag, path in paths.items() for part in (flag, root / path)]
    assert main(['pseudo-label', str(root / 'train.json'), *options, '--rounds', '1']) == 0
    printed = capsys.readouterr().out
    assert printed.startswith('Classes: 1 to learn from, 1 held out')
    assert 'started' not in printed and 'recall_75' in printed
    assert read_json(root / 'out/pseudo.json') == read_json(root / 'out/round1/pseudo.json')
    assert len(read_json(root / 'out/report.json')['rounds']) == 1


def test_boxes_are_pooled_where_they_lie_in_the_resized_photo(finished):
    """With the pixels as the backbone's map, a box's features are its colour."""
    config, dataset = Config.fromfile(finished / 'oln.py'), read_json(finished / 'out/known.json')
    known = known_objects(dataset, ['object'], 'known.json')
    photos = OLNPhotos(known, finished / 'out/known.json', finished / 'images', config)
    model = stages.build_model(photos)
    model.backbone.forward = lambda pixels: [torch.nn.functional.avg_pool2d(pixels, 2)]
    places = {'p7': [70.0, 21, 100, 46], 'p2': [5.0, 50, 35, 75]}  # not in the order of the file
    [features] = photos.pool(model, {i: [torch.tensor([box])] for i, box in places.items()})
    preprocessor = model.data_preprocessor
    for found, (i, box) in zip(features, places.items(), strict=True):
        crop = np.asarray(Image.open(photos.paths[i]).crop(box)).mean(axis=(0, 1))
        colour = (torch.tensor(crop) - preprocessor.mean.flatten()) / preprocessor.std.flatten()
        assert found @ (colour / colour.norm()).float() > 0.98
