"""Every shipped config, the data folders that they read, and a way to run one for a step."""

import re
import uuid
from functools import cache
from types import SimpleNamespace

import open_clip
import pytest
from mmdet.datasets import CocoDataset, Objects365V1Dataset, VOCDataset
from mmengine import Config, init_default_scope
from mmengine.runner import Runner
from PIL import Image

from mmdet_ovext.apis.split import split_annotations
from mmdet_ovext.paths import resource_path
from mmdet_ovext.storage import write_json

CONFIGS = resource_path('configs')
LVIS_NAMES = [f'{"rare" if i % 4 == 0 else "common"} thing {i}' for i in range(160)]


def pytest_generate_tests(metafunc):
    """Run a test that takes ``name`` on each config that matches its module's ``PATTERN``."""
    if 'name' in metafunc.fixturenames:
        names = sorted(path.relative_to(CONFIGS).as_posix() for path in CONFIGS.rglob('*.py'))
        metafunc.parametrize('name', [n for n in names if re.match(metafunc.module.PATTERN, n)])


@pytest.fixture(scope='module', autouse=True)
def _reuse_tokenizers():
    """Making one takes longer than the rest of a model with no weights."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(open_clip, 'get_tokenizer', cache(open_clip.get_tokenizer))
        yield


def novel_classes(benchmark):
    config = Config.fromfile(CONFIGS / f'_base_/datasets/{benchmark}.py')
    return config.val_dataloader.dataset.novel_classes


def draw_data_set(root, with_novel_boxes, names, novel, files, pseudo_file='pseudo'):
    """Photos 0 and 1 have base, novel and unknown boxes, 2 novel ones only, and 3 one base box."""
    photo = Image.radial_gradient('L').convert('RGB').resize((96, 64))
    images = [dict(id=i, file_name=f'{i}.jpg', width=96, height=64) for i in range(4)]
    for folder in ('train2017', 'val2017', 'val', 'images'):
        (root / folder).mkdir(parents=True)
        for image in images:
            photo.save(root / folder / image['file_name'])
    categories = [dict(id=c, name=name) for c, name in enumerate(names, start=1)]
    if names is LVIS_NAMES:
        for image in images:
            image['coco_url'] = f'http://example.org/train2017/{image.pop("file_name")}'
            image.update(neg_category_ids=[50], not_exhaustive_category_ids=[])
        for category in categories:
            category['frequency'] = 'r' if category['name'] in novel else 'c'

    base = [c['id'] for c in categories if c['name'] not in novel]
    held_out = [c['id'] for c in categories if c['name'] in novel and with_novel_boxes]
    shown = [base[:9] + held_out, held_out + base[-9:], held_out, base[:1]]
    pairs = [(i, c) for i, category_ids in enumerate(shown) for c in category_ids]
    boxes = [
        dict(id=n, image_id=i, category_id=c, bbox=[c % 50, c % 23, 40, 40], area=1600, iscrowd=0)
        for n, (i, c) in enumerate(pairs, start=1)
    ]
    dataset = dict(info={}, images=images, categories=categories, annotations=boxes)
    for file in files:
        write_json(root / f'{file}.json', dataset)
    unknown = [dict(image_id=i, bbox=[9, 9, 70, 50], category_id=-1, weight=0.5) for i in (0, 1)]
    write_json(root / f'{pseudo_file}.json', unknown)


@pytest.fixture(scope='session')
def drawn(tmp_path_factory):
    """Drawn data in the layout of each download, by the variable that names its folder.

    ``folders`` has novel boxes and ``folders_without`` has none. ``novel`` is by folder.
    """
    layouts = dict(
        OVEXT_COCO=(
            CocoDataset.METAINFO['classes'],
            novel_classes('ov-coco'),
            ['annotations/instances_train2017', 'annotations/instances_val2017'],
            'annotations/OW_COCO_R2',
        ),
        OVEXT_LVIS=(
            LVIS_NAMES,
            LVIS_NAMES[::4],
            [f'annotations/lvis_v1_{p}' for p in ('train', 'val', 'minival_inserted_image_name')],
            'annotations/OW_LVIS_R3',
        ),
        OVEXT_VOC=(VOCDataset.METAINFO['classes'], novel_classes('ov-voc'), ['train', 'val']),
        OVEXT_OBJECTS365=(
            Objects365V1Dataset.METAINFO['classes'],
            [],
            ['annotations/objects365_val'],
        ),
        OVEXT_DATA=(['pallet', 'forklift', 'crate'], ['forklift'], ['mine'], 'pseudo/pseudo'),
    )
    versions = []
    for with_novel_boxes in (True, False):
        root = tmp_path_factory.mktemp('data')
        versions.append({variable: root / variable for variable in layouts})
        for variable, layout in layouts.items():
            draw_data_set(root / variable, with_novel_boxes, *layout)
        own = root / 'OVEXT_DATA'
        split_annotations(own / 'mine.json', own, images=own / 'images', novel_classes='forklift')
    novel = {str(versions[0][variable]): set(layout[1]) for variable, layout in layouts.items()}
    return SimpleNamespace(folders=versions[0], folders_without=versions[1], novel=novel)


@pytest.fixture
def read(monkeypatch):
    """Read a config, with its data in ``folders`` and no loader processes."""

    def read(name, folders):
        for variable, folder in folders.items():
            monkeypatch.setenv(variable, str(folder))
        cfg = Config.fromfile(CONFIGS / name)
        for key in ('train_dataloader', 'val_dataloader', 'test_dataloader'):
            if cfg.get(key):
                cfg[key].update(num_workers=0, persistent_workers=False)
        init_default_scope('mmdet')
        return cfg

    return read


@pytest.fixture
def make_runner(monkeypatch, tmp_path):
    """Make a CLIP model's runner that trains on two photos and tests on one, at ``side`` pixels."""
    monkeypatch.setattr(Config, 'pretty_text', '')  # formatting it takes longer than the steps
    monkeypatch.setattr(Runner, '_log_env', lambda *_: None)

    def make(cfg, side, epochs=1):
        resize = dict(type='Resize', scale=(side, side), keep_ratio=True)
        if cfg.train_dataloader:
            cfg.train_dataloader.update(batch_size=2)
            cfg.train_dataloader.dataset.update(indices=2)
            cfg.train_dataloader.dataset.pipeline.insert(-1, resize)
            cfg.train_cfg.max_epochs = epochs
        dataset = cfg.test_dataloader.dataset
        steps = [resize if step.type == 'Resize' else step for step in dataset.pipeline]
        dataset.update(indices=1, pipeline=steps)
        cfg.val_dataloader = cfg.val_cfg = cfg.val_evaluator = None
        cfg.default_hooks.checkpoint = None
        if 'model_name' in cfg.model.backbone:
            cfg.model.backbone.templates = 'a {}'
        if 'image_size' in cfg.model.backbone:
            cfg.model.backbone.image_size = side
        if 'cache_gb' in cfg.model.backbone:
            cfg.model.backbone.cache_gb = 0
        cfg.update(work_dir=str(tmp_path), experiment_name=uuid.uuid4().hex, log_level='WARNING')
        return Runner.from_cfg(cfg)

    return make
