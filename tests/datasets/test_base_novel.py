import json

import numpy as np
import pytest
from mmdet.registry import DATASETS
from mmengine import Config, init_default_scope
from mmengine.logging import MMLogger
from PIL import Image

from mmdet_ovext import config_path

UNKNOWN = [
    dict(image_id=1, bbox=[60, 0, 20, 20], category_id=-1, pseudo=1, weight=0.123456),
    dict(image_id=1, bbox=[0, 40, 20, 20], category_id=-1),
    dict(image_id=1, bbox=[5, 5, 0, 9], category_id=-1),
]
LOAD = [dict(type='LoadImageFromFile'), dict(type='CheckImageSize'), dict(type='LoadAnnotations')]


@pytest.fixture
def build(tmp_path):
    """Image 1 has a zebra, a bus and a crowd of ants; image 2 has only a bus."""
    boxes = [(1, 2, [0, 0, 30, 20], 0), (1, 5, [40, 30, 30, 30], 0), (1, 9, [1, 1, 9, 9], 1)]
    boxes.append((2, 5, [0, 0, 10, 10], 0))
    dataset = dict(
        images=[dict(id=i, file_name='a.png', width=80, height=60) for i in (1, 2)],
        categories=[dict(id=9, name='ant'), dict(id=5, name='bus'), dict(id=2, name='zebra')],
        annotations=[
            dict(zip(('image_id', 'category_id', 'bbox', 'iscrowd'), b, strict=True)) for b in boxes
        ],
    )
    (tmp_path / 'boxes.json').write_text(json.dumps(dataset))
    Image.new('RGB', (80, 60)).save(tmp_path / 'a.png')

    def build(unknown=UNKNOWN, augment=(), **options):
        init_default_scope('mmdet')
        (tmp_path / 'pseudo.json').write_text(json.dumps(unknown))
        defaults = dict(
            type='BaseNovelDataset',
            data_root=str(tmp_path),
            ann_file='boxes.json',
            pseudo_file='pseudo.json',
            data_prefix=dict(img=''),
            novel_classes=('bus',),
            pipeline=[*LOAD, *augment, dict(type='PackOVInputs')],
        )
        return DATASETS.build({**defaults, **options})

    return build


def test_training_sees_base_and_unknown_boxes_and_nothing_novel(build):
    dataset = build(filter_cfg=dict(filter_empty_gt=True))
    sample = dataset[0]['data_samples']
    gt = sample.gt_instances
    assert (len(dataset), sample.text) == (1, ('zebra', 'ant'))
    assert gt.bboxes.tensor.tolist() == [[0, 0, 30, 20], [60, 0, 80, 20], [0, 40, 20, 60]]
    assert gt.labels.tolist() == [0, -1, -1]
    assert gt.weights.tolist() == pytest.approx([1, 0.123456, 1], abs=1e-7)
    assert 'bus' not in repr((dataset.metainfo, dataset.get_data_info(0)))
    assert dataset.get_cat_ids(0) == [0, 1]
    assert b'zebra' not in dataset.data_bytes.tobytes()  # the names are not stored with each image


def test_testing_sees_all_classes_in_the_order_of_their_ids(build, tmp_path):
    dataset = build(test_mode=True, pseudo_file=None)
    assert dataset.metainfo == dict(
        classes=('zebra', 'bus', 'ant'),
        base_classes=('zebra', 'ant'),
        novel_classes=('bus',),
        ann_file=str(tmp_path / 'boxes.json'),
        img_folder=f'{tmp_path}/',
    )
    assert [item['data_samples'].gt_instances.labels.tolist() for item in dataset] == [[0, 1], [1]]


def test_a_training_file_need_not_know_the_novel_classes_if_the_base_ones_are_named(build):
    dataset = build(base_classes=('ant',), novel_classes=('cow',), pseudo_file=None)
    assert dataset.metainfo['classes'] == ('ant',)


def test_lvis_as_distributed_has_its_rare_classes_held_out(build, tmp_path):
    dataset = json.loads((tmp_path / 'boxes.json').read_text())
    for category, frequency in zip(dataset['categories'], 'crf', strict=True):
        category['frequency'] = frequency
    for image in dataset['images']:
        del image['file_name']
        image.update(coco_url='http://example.org/val2017/a.png')
        image.update(neg_category_ids=[], not_exhaustive_category_ids=[5])
    for box in dataset['annotations']:
        del box['iscrowd']
    (tmp_path / 'boxes.json').write_text(json.dumps(dataset))
    options = dict(novel_classes=(), novel_where=dict(frequency='r'), pseudo_file=None)

    item = build(**options).get_data_info(0)
    assert item['img_path'] == str(tmp_path / 'val2017/a.png')
    assert (item['text'], [box['bbox_label'] for box in item['instances']]) == (
        ('zebra', 'ant'),
        [0, 1],
    )
    meta = build(**options, test_mode=True).metainfo
    assert (meta['classes'], meta['novel_classes']) == (('zebra', 'bus', 'ant'), ('bus',))


def test_weights_stay_with_their_boxes_through_crops_and_mosaics(build, tmp_path):
    # Each unknown box is a patch whose brightness is its weight.
    pixels, unknown = np.zeros((60, 80, 3), np.uint8), []
    for i, (x, y) in enumerate([(40, 0), (60, 0), (0, 40), (30, 30), (60, 40)], start=1):
        pixels[y : y + 20, x : x + 20] = 50 * i
        unknown.append(dict(image_id=1, bbox=[x, y, 20, 20], category_id=-1, weight=i / 5))
    Image.fromarray(pixels).save(tmp_path / 'a.png')
    augment = [
        dict(type='RandomFlip', prob=0.5),
        dict(type='RandomCrop', crop_size=(40, 40), allow_negative_crop=True),
        dict(type='CachedMosaic', img_scale=(40, 40)),
        dict(type='FilterAnnotations', min_gt_bbox_wh=(3, 3), keep_empty=False),
    ]
    dataset, counts = build(unknown, augment), set()
    np.random.seed(0)
    for _ in range(30):
        item = dataset[0]
        gt = item['data_samples'].gt_instances
        gt = gt[gt.labels == -1]
        x, y = gt.bboxes.centers.long().T
        assert gt.weights.tolist() == pytest.approx((item['inputs'][0, y, x] / 250).tolist())
        counts.add(len(gt))
    assert len(counts) > 3


@pytest.mark.parametrize(
    ('options', 'message'),
    [
        (dict(novel_classes=('buss',)), "boxes.json: unknown class 'buss'"),
        (dict(novel_classes='buss'), "boxes.json: unknown class 'buss'"),
        (dict(base_classes=('ant', 'bus')), 'boxes.json: a class is asked for twice'),
        (dict(novel_classes=('ant', 'bus', 'zebra')), 'boxes.json: no base class'),
        (dict(novel_where=dict(frequency='r')), "boxes.json: .* 'zebra' has no 'frequency'"),
        (dict(filter_cfg=dict(min_size=99)), 'boxes.json: no image has a box'),
        (dict(metainfo=dict(classes=('ant',))), 'not classes'),
        (dict(pseudo_file='gone.json'), 'gone.json: no such file'),
        (dict(unknown={'annotations': []}), 'pseudo.json: boxes must be a list'),
        (
            dict(unknown=[dict(UNKNOWN[0], image_id=7)]),
            r'pseudo.json: boxes\[0\]: unknown image_id 7',
        ),
        (dict(unknown=[dict(UNKNOWN[0], weight=float('nan'))]), "pseudo.json.*'weight'"),
        (dict(unknown=[dict(UNKNOWN[0], category_id=5)]), "pseudo.json.*'category_id' must be -1"),
        (dict(unknown=[dict(UNKNOWN[0], pseudo=0)]), "pseudo.json.*'pseudo'"),
    ],
)
def test_bad_input_names_the_file_and_the_cause(build, options, message):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        build(**options)


def test_a_photo_must_be_upright_at_its_annotated_size(build, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # shown turned by a quarter
    Image.new('RGB', (60, 80)).save(tmp_path / 'a.png', 'JPEG', exif=exif)
    assert build()[0]['inputs'].shape == (3, 60, 80)
    Image.new('RGB', (80, 60)).save(tmp_path / 'a.png', 'JPEG', exif=exif)
    with pytest.raises(ValueError, match='a.png: the upright photo is 60 x 80 .* says 80 x 60'):
        build()[0]


def test_ov_voc_trains_on_no_novel_box_or_name(shared, monkeypatch):
    monkeypatch.setenv('OVEXT_VOC', str(shared / 'voc07'))
    cfg = Config.fromfile(config_path('ov_dquo/ov-dquo-mini_clip-r50_ov-voc.py'))
    init_default_scope('mmdet')
    dataset = DATASETS.build(cfg.train_dataloader.dataset)
    items = [dataset.get_data_info(i) for i in range(len(dataset))]
    raw = json.loads((shared / 'voc07/train.json').read_text())
    names = {category['id']: category['name'] for category in raw['categories']}
    base = set(names.values()) - {'bird', 'bus', 'cow', 'motorbike', 'sofa'}

    assert {name for item in items for name in item['text']} == base
    boxes = [(item, box) for item in items for box in item['instances']]
    assert sum(box['bbox_label'] < 0 for _, box in boxes) == 2193
    assert sorted(
        (item['img_id'], item['text'][box['bbox_label']], *box['bbox'][:2])
        for item, box in boxes
        if box['bbox_label'] >= 0
    ) == sorted(
        (box['image_id'], names[box['category_id']], *box['bbox'][:2])
        for box in raw['annotations']
        if names[box['category_id']] in base
    )


@pytest.mark.parametrize(
    ('name', 'count', 'logged'),
    [
        ('own-data', 12, '4 with boxes and 8 of background only; filter_cfg leaves out 0'),
        ('ov-dquo-mini_clip-r50_ov-voc', 4, 'and 0 of background only; filter_cfg leaves out 8'),
    ],
)
def test_own_empty_photos_are_trained_on_and_counted(tmp_path, monkeypatch, name, count, logged):
    lines = []
    monkeypatch.setattr(MMLogger.get_current_instance(), 'log', lambda _, line: lines.append(line))
    dataset = dict(
        images=[dict(id=i, file_name='a.png', width=80, height=60) for i in range(12)],
        annotations=[dict(image_id=i, category_id=1, bbox=[0, 0, 30, 20]) for i in range(4)],
        categories=[dict(id=1, name='cup', split='base'), dict(id=2, name='yak', split='novel')],
    )
    (tmp_path / 'a.json').write_text(json.dumps(dataset))
    settings = Config.fromfile(config_path(f'ov_dquo/{name}.py')).train_dataloader.dataset
    settings.update(data_root=str(tmp_path), ann_file='a.json', pseudo_file=None, novel_classes=())
    init_default_scope('mmdet')
    assert len(DATASETS.build(settings)) == count
    assert logged in ''.join(lines)


def test_a_photo_of_novel_objects_alone_is_not_taught_as_background(tmp_path):
    """Photo 0 has a base box, 1 and 2 a novel one, and 3 none. Photo 2 has a pseudo label."""
    dataset = dict(
        images=[dict(id=i, file_name=f'{i}.png', width=80, height=60) for i in range(4)],
        annotations=[
            dict(image_id=i, category_id=1 + (i > 0), bbox=[0, 0, 30, 20]) for i in range(3)
        ],
        categories=[dict(id=1, name='cup', split='base'), dict(id=2, name='yak', split='novel')],
    )
    (tmp_path / 'train.json').write_text(json.dumps(dataset))
    (tmp_path / 'p.json').write_text(json.dumps([dict(dataset['annotations'][2], category_id=-1)]))
    settings = Config.fromfile(config_path('ov_dquo/own-data.py')).train_dataloader.dataset
    settings.update(data_root=str(tmp_path), pseudo_file='p.json')
    init_default_scope('mmdet')
    built = DATASETS.build(settings)
    assert [built.get_data_info(i)['img_id'] for i in range(len(built))] == [0, 2, 3]
