import json

import pytest

from mmdet_ovext.formats import is_lvis, read_annotations, read_json, select_classes


def sample():
    return dict(
        images=[dict(id=i, file_name=f'{i}.jpg', width=40, height=30) for i in (0, 5)],
        categories=[dict(id=3, name='cat'), dict(id=0, name='café')],
        annotations=[
            dict(id=0, image_id=0, category_id=3, bbox=[1, 2, 3, 4]),
            dict(id=9, image_id=5, category_id=0, bbox=[-1, 2, 0, 4], area=7.5, iscrowd=True),
        ],
    )


@pytest.fixture
def read(tmp_path):
    def read(dataset, encoding='utf-8', **options):
        text = json.dumps(dataset, ensure_ascii=False, indent=1).replace('\n', '\r\n')
        (tmp_path / 'ann.json').write_bytes(text.encode(encoding))
        return read_annotations(tmp_path / 'ann.json', **options)

    return read


@pytest.mark.parametrize('encoding', ['utf-8', 'utf-8-sig', 'utf-16'])
def test_missing_fields_are_filled_in(encoding, read):
    dataset = read(sample(), encoding)
    assert dataset['info'] == {}
    assert dataset['categories'][1]['name'] == 'café'
    assert [(box['id'], box['area'], box['iscrowd']) for box in dataset['annotations']] == [
        (1, 12, 0),
        (2, 7.5, 1),
    ]
    assert not is_lvis(dataset)


def test_whole_floats_and_missing_annotation_ids_read_as_the_clean_file(read):
    dataset = sample()
    dataset['images'][1].update(id=5.0, width=40.0)
    dataset['annotations'][1].update(image_id=5.0, category_id=0.0)
    for box in dataset['annotations']:
        del box['id']
    assert read(dataset) == read(sample())
    assert type(read(dataset)['annotations'][1]['image_id']) is int


def test_scoring_needs_no_file_names(read):
    dataset = dict(sample(), images=[dict(id=0), dict(id=5)])
    assert len(read(dataset, with_files=False)['images']) == 2
    with pytest.raises(ValueError, match=r"images\[0\]: 'file_name' is missing"):
        read(dataset)


@pytest.mark.parametrize(
    ('key', 'change', 'message'),
    [
        ('images', dict(id=0), 'duplicate id 0'),
        ('images', dict(width=0), "'width' must be a size in pixels, got 0"),
        ('categories', dict(id=3), 'duplicate id 3'),
        ('categories', dict(name='cat'), "duplicate name 'cat'"),
        ('categories', dict(name=' '), "'name' must be a class name"),
        ('annotations', dict(id=0), 'duplicate id 0'),
        ('annotations', dict(image_id=6), 'unknown image_id 6'),
        ('annotations', dict(image_id='5'), "unknown image_id '5'.*in quotes"),
        ('annotations', dict(image_id=False), "'image_id' must be a whole number"),
        ('annotations', dict(category_id=1), 'unknown category_id 1'),
        ('annotations', dict(bbox=[0, 0, 1]), "'bbox' must be"),
        ('annotations', dict(bbox=[0, 0, -1, 1]), "'bbox' must be"),
        ('annotations', dict(bbox=[0, float('nan'), 1, 1]), "'bbox' must be.*nan"),
        ('annotations', dict(bbox=['0', '0', '1', '1']), "'bbox' must be"),
        ('annotations', dict(iscrowd='0'), "'iscrowd' must be 0 or 1"),
        ('annotations', dict(area=-1), "'area' must be"),
    ],
)
def test_bad_record_is_named(key, change, message, read):
    dataset = sample()
    dataset[key][1].update(change)
    with pytest.raises(ValueError, match=rf'ann\.json: {key}\[1\]: {message}'):
        read(dataset)


@pytest.mark.parametrize(
    ('content', 'message'),
    [
        ([], "no 'images' list"),
        (dict(images=[], categories=[]), "no 'annotations' list"),
        (dict(sample(), annotations=None), 'annotations must be a list'),
        (dict(sample(), images=[7]), r'images\[0\]: must be an object'),
        (dict(sample(), images=[dict(id=0), dict(id='b')]), 'mix numbers and strings'),
    ],
)
def test_wrong_kind_of_file(content, message, read):
    with pytest.raises(ValueError, match=rf'ann\.json: .*{message}'):
        read(content)


@pytest.mark.parametrize('content', [b'', b'{"images": [', b'{}\n{}\n', b'"caf\xe9 "'])
def test_broken_json_names_the_file(content, tmp_path):
    (tmp_path / 'x.json').write_bytes(content)
    with pytest.raises(ValueError, match=r'x\.json: not valid JSON'):
        read_json(tmp_path / 'x.json')


def test_missing_file_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r'x\.json: no such file'):
        read_json(tmp_path / 'x.json')


def lvis_sample(**second_image):
    dataset = sample()
    for image in dataset['images']:
        image.update(neg_category_ids=[], not_exhaustive_category_ids=[])
        image['coco_url'] = f'http://images.cocodataset.org/val2017/{image.pop("file_name")}'
    dataset['images'][1].update(second_image)
    return dataset


def test_lvis_file_names_come_from_the_url(read):
    dataset = read(lvis_sample(neg_category_ids=[3]))
    assert is_lvis(dataset)
    assert dataset['images'][1]['file_name'] == 'val2017/5.jpg'


@pytest.mark.parametrize(
    ('absent', 'message'),
    [([8], 'unknown category id 8'), ([0], 'but has a box here'), (None, 'must be a list')],
)
def test_bad_lvis_negatives(absent, message, read):
    with pytest.raises(ValueError, match=rf'images\[1\]: .*{message}'):
        read(lvis_sample(neg_category_ids=absent))


def test_select_classes():
    assert select_classes(sample(), ['café', 'cat'], 'a.json')['categories'][0]['id'] == 0
    assert [box['id'] for box in select_classes(sample(), ['café'], 'a.json')['annotations']] == [9]
    with pytest.raises(ValueError, match=r"a\.json: unknown class 'dog'"):
        select_classes(sample(), ['dog'], 'a.json')
    with pytest.raises(ValueError, match='twice'):
        select_classes(sample(), ['cat', 'cat'], 'a.json')


@pytest.mark.parametrize('parent', ['pets', 'cat'])
def test_a_parent_category_is_no_class(parent, read):
    dataset = sample()
    classes = [dict(c, supercategory=parent) for c in dataset['categories']]
    dataset['categories'] = [dict(id=8, name=parent, supercategory='none'), *classes]
    assert read(dataset)['categories'] == classes
    assert read(dict(dataset, annotations=[]))['categories'] == classes


def test_a_category_with_boxes_or_that_is_its_own_group_is_a_class(read):
    dataset = sample()
    dataset['categories'][1]['supercategory'] = 'cat'
    dataset['categories'] += [
        dict(id=8, name='person', supercategory='person'),
        dict(id=9, name='child', supercategory='person'),
    ]
    assert [c['name'] for c in read(dataset)['categories']] == ['cat', 'café', 'person', 'child']
