import json

import numpy as np
import pytest
from mmdet.registry import DATASETS
from mmengine.registry import DefaultScope
from PIL import Image


@pytest.fixture
def build(tmp_path):
    """Image 1 has a dog and a crowd of cats; image 2 has nothing."""
    dataset = dict(
        images=[dict(id=i, file_name=f'{i}.png', width=8, height=6) for i in (1, 2)],
        categories=[dict(id=9, name='dog'), dict(id=4, name='cat'), dict(id=6, name='bus')],
        annotations=[
            dict(id=1, image_id=1, category_id=9, bbox=[1, 2, 3, 4]),
            dict(id=2, image_id=1, category_id=4, bbox=[0, 0, 8, 6], iscrowd=1),
        ],
    )
    (tmp_path / 'ann.json').write_text(json.dumps(dataset))
    (tmp_path / 'images').mkdir()
    for image in dataset['images']:
        Image.new('RGB', (8, 6)).save(tmp_path / 'images' / image['file_name'])

    def build(**options):
        config = dict(data_root=str(tmp_path), ann_file='ann.json', data_prefix=dict(img='images'))
        with DefaultScope.overwrite_default_scope('mmdet'):
            return DATASETS.build(dict(config, type='ProbingDataset', test_mode=True, **options))

    return build


def test_items_carry_their_prompts_through_the_pipeline(build):
    dataset = build(
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(type='LoadAnnotations'),
            dict(type='PackDetInputs', meta_keys=('ori_shape',)),
        ]
    )
    assert dataset.metainfo['classes'] == ('dog', 'cat', 'bus')
    full, empty = (dataset[index]['data_samples'] for index in range(len(dataset)))
    assert full.metainfo == dict(
        img_id=1,
        img_path=dataset.get_data_info(0)['img_path'],
        ori_shape=(6, 8),
        text=('dog', 'cat', 'bus'),
        per_class=True,
        prompt_cat_ids=(9, 4, 6),
        prompt_positive=(True, True, False),
    )
    np.testing.assert_array_equal(full.gt_instances.bboxes.tensor, [[1, 2, 4, 6]])
    assert full.ignored_instances.labels.tolist() == [1]
    assert empty.prompt_positive == (False, False, False)
    assert [dataset.get_data_info(0)[key] for key in ('height', 'width')] == [6, 8]


def test_prompts_reach_each_augmented_sample_and_packed_fields_stay(build):
    def rename(item):
        return dict(item, text=('hound', 'cat', 'bus'))

    flips = [dict(type='RandomFlip', prob=prob) for prob in (0.0, 1.0)]
    pack = dict(type='PackDetInputs', meta_keys=('text', 'flip'))
    augment = dict(type='TestTimeAug', transforms=[flips, [pack]])
    samples = build(pipeline=[dict(type='LoadImageFromFile'), rename, augment])[0]['data_samples']
    found = [(sample.flip, sample.text[0], sample.prompt_cat_ids) for sample in samples]
    assert found == [(False, 'hound', (9, 4, 6)), (True, 'hound', (9, 4, 6))]


def test_mmdets_longer_prompts_are_not_dropped_silently(build):
    with pytest.raises(ValueError, match='remove caption_prompt'):
        build(return_classes=True, caption_prompt=dict(dog=dict(prefix='a small ')))


def test_drawn_negatives_do_not_depend_on_the_subset(build):
    item = build(negatives_per_image=1, seed=5).get_data_info(1)
    assert item['prompt_positive'] == (False,)
    assert (
        build(negatives_per_image=1, seed=5, indices=[1]).get_data_info(0)['text'] == item['text']
    )


def test_metainfo_chooses_classes(build):
    item = build(metainfo=dict(classes=('bus', 'dog'))).get_data_info(0)
    assert (item['text'], item['prompt_cat_ids']) == (('bus', 'dog'), (6, 9))
    with pytest.raises(ValueError, match=r"ann\.json: unknown class 'cow'"):
        build(metainfo=dict(classes=('cow',)))


def test_no_negative_prompt_fails_before_inference(build):
    with pytest.raises(ValueError, match=r'ann\.json: no negative prompt'):
        build(metainfo=dict(classes=('dog', 'cat')), indices=1)


def test_lvis_prompts_and_photos(shared):
    root = shared / 'lvis'
    dataset = DATASETS.build(
        dict(type='ProbingDataset', data_root=str(root), ann_file='lvis_val_100.json')
    )
    items = [dataset.get_data_info(index) for index in range(len(dataset))]
    assert sum(item['prompt_positive'].count(False) for item in items) == 942
    assert str(root / 'val2017/000000011813.jpg') in {item['img_path'] for item in items}


def test_voc_xml(shared):
    root = str(shared / 'voc12_xml/VOC2012')
    files = dict(ann_file='ImageSets/Main/val.txt', data_prefix=dict(img='JPEGImages'))
    dataset = DATASETS.build(dict(type='ProbingDataset', data_root=root, **files))
    item = dataset.get_data_info(0)
    assert (len(dataset), len(item['text'])) == (30, 20)
    with Image.open(item['img_path']) as photo:
        assert photo.size == (item['width'], item['height'])
