"""Every format and layout gives the boxes that were written, or an error that names the file."""

import json
import re
from pathlib import Path

import pytest
import supervision as sv
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image

from mmdet_ovext.apis.split import split_annotations
from mmdet_ovext.formats import find_photos, read_annotations

NAMES = ['cat', 'cup', 'traffic cone']
DIVIDED = ('voc-devkit', 'yolo')

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)


def test_each_layout_gives_its_boxes_photos_and_subsets(layout, write, photos, content, tmp_path):
    dataset = read_annotations(write(layout, tmp_path, photos))
    assert content(dataset) == content(photos)
    assert [category['name'] for category in dataset['categories']] == NAMES
    places = find_photos(dataset, None, tmp_path).values()
    assert sorted(Path(p).name for p in places if Path(p).is_file()) == [p[1] for p in photos]
    divided = layout in DIVIDED or layout.startswith('roboflow')
    for subset, part in [('train', photos[:3]), ('val', photos[3:5])]:
        found = read_annotations(tmp_path, subset=subset)
        assert content(found) == content(part if divided else photos)


@pytest.mark.parametrize(
    'layout, part',
    [
        ('roboflow-yolo', 'valid'),
        ('roboflow-yolo', 'valid/labels'),
        ('roboflow-voc', 'valid'),
        ('roboflow-coco', 'valid'),
        ('roboflow-coco', 'valid/_annotations.coco.json'),
        ('yolo', 'labels/valid'),
        ('voc-devkit', 'ImageSets/Main/val.txt'),
    ],
)
def test_one_subset_is_given_by_its_own_path(layout, part, write, photos, content, tmp_path):
    dataset = read_annotations(write(layout, tmp_path, photos) / part, subset='train')
    assert content(dataset) == content(photos[3:5])
    assert all(Path(photo).is_file() for photo in find_photos(dataset, None, part).values())


@pytest.mark.parametrize(
    'layout, labels', [('labelimg', 'annotations'), ('yolo-classes', 'labels')]
)
def test_photos_may_lie_anywhere(layout, labels, write, photos, content, tmp_path):
    write(layout, tmp_path / 'data', photos)
    images = (tmp_path / 'data/images').rename(tmp_path / 'elsewhere')
    dataset = read_annotations(tmp_path / 'data' / labels, images=images)
    assert content(dataset) == content(photos)
    assert all(Path(photo).is_file() for photo in find_photos(dataset, images, labels).values())


@pytest.mark.parametrize(
    'text',
    [
        'path: ../datasets/gone\ntrain: images/train\nval: images/valid\ntest:\n',
        'train: /content/mine/images/train\nval: C:\\mine\\images\\valid\n',
        'train: [images/train]\nval: val.txt\n',
    ],
)
def test_paths_in_data_yaml(text, write, photos, content, tmp_path):
    write('yolo', tmp_path, photos)
    (tmp_path / 'val.txt').write_text('./images/valid/d.JPG\n/old/images/valid/e.jpg\n')
    (tmp_path / 'data.yaml').write_text(f'{text}names: {NAMES}')
    assert content(read_annotations(tmp_path / 'data.yaml', subset='val')) == content(photos[3:5])


@pytest.mark.parametrize('train', ['labelimg', 'yolo-classes'])
def test_a_voc_folder_needs_no_box_of_a_novel_class(train, write, photos, content, tmp_path):
    write(train, tmp_path / 'one', photos[:3])
    write('labelimg', tmp_path / 'two', photos[3:4])
    files = split_annotations(
        tmp_path / 'one', tmp_path / 'out', val_file=tmp_path / 'two', novel_classes=['cat']
    )
    assert content(files['val.json']) == content(photos[3:4])
    assert files['val.json']['categories'] == files['train.json']['categories']
    assert [c['split'] for c in files['val.json']['categories']] == ['novel', 'base', 'base']
    assert files['val.json'].keys() == {'info', 'images', 'categories', 'annotations'}


def test_one_folder_for_train_and_val_is_no_division(write, photos, tmp_path):
    write('yolo', tmp_path, photos)
    (tmp_path / 'data.yaml').write_text(f'train: images/train\nval: images/train\nnames: {NAMES}')
    assert 'subsets' not in read_annotations(tmp_path)
    (tmp_path / 'data.yaml').write_text(f'train: images\nval: images/train\nnames: {NAMES}')
    with pytest.raises(ValueError, match="a.jpg is in both 'train' and 'val'"):
        read_annotations(tmp_path)


def test_yolo_boxes_are_of_the_upright_photo_and_keypoints_are_no_polygon(write, photos, tmp_path):
    write('yolo', tmp_path, photos[:1])
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new('RGB', (80, 40)).save(tmp_path / 'images/train/a.jpg', exif=exif)
    (tmp_path / 'labels/train/a.txt').write_text('1 0.5 0.25 0.5 0.5 0.9 0.9 0.1 0.1\n')
    with (tmp_path / 'data.yaml').open('a') as file:
        file.write('kpt_shape: [2, 2]\n')
    [box] = read_annotations(tmp_path)['annotations']
    assert (box['category_id'], box['bbox']) == (1, [10, 0, 20, 40])


@pytest.mark.parametrize(
    'line, message',
    [
        ('3 0.5 0.5 0.1 0.1', 'from 0 to 2'),
        ('cat 0.5 0.5 0.1 0.1', 'must be numbers'),
        ('0 0,5 0,5 0,1 0,1', 'decimal point'),
        ('0 32 24 10 10', 'not pixels'),
        ('0 0.5 nan 0.1 0.1', 'fractions'),
        ('0 0.5 0.5 0.1 0.1 0.97', 'width and height or a polygon'),
        ('0 0.5 0.5 -0.1 0.1', 'negative size'),
    ],
)
def test_a_bad_yolo_row_is_quoted(line, message, write, photos, tmp_path):
    (write('yolo', tmp_path, photos) / 'labels/train/a.txt').write_text(f'\n{line}\n')
    with pytest.raises(ValueError, match=rf"a\.txt: line 2, '{line}': .*{message}"):
        read_annotations(tmp_path)


def test_labelimg_files_after_renaming_and_without_a_size(write, photos, content, tmp_path, caplog):
    write('labelimg-beside', tmp_path, photos)
    text = (tmp_path / 'a.xml').read_text().replace('a.jpg', 'e.jpg')
    (tmp_path / 'a.xml').write_text(re.sub(r'<(width|height)>\d+', r'<\1>0', text))
    (tmp_path / '._a.xml').write_bytes(b'\0\5')
    (tmp_path / 'f.xml').unlink()
    assert content(read_annotations(tmp_path)) == content(photos[:5])
    assert 'photos without an XML file are left out: 1, such as f.jpg' in caplog.text


def test_both_unicode_forms_of_a_name_are_one_class(write, tmp_path):
    boxes = [(name, [1, 1, 2, 2]) for name in ('caf\u00e9', 'cafe\u0301')]
    write('labelimg', tmp_path, [('train', 'a.jpg', Image.new('L', (9, 9)), boxes)])
    assert read_annotations(tmp_path)['categories'] == [dict(id=1, name='caf\u00e9')]


def test_a_blank_line_would_shift_the_class_numbers(write, photos, tmp_path):
    (write('yolo-classes', tmp_path, photos) / 'labels/classes.txt').write_text('cat\n\ncup\n')
    with pytest.raises(ValueError, match=r'classes\.txt: line 2 is blank'):
        read_annotations(tmp_path)


@pytest.mark.parametrize(
    'layout, remove, path, message',
    [
        ('coco', '', '', 'has no VOC XML files, YOLO labels .* such as .*all.json'),
        ('yolo-classes', 'labels/classes.txt', '', 'need their class names'),
        ('yolo-classes', 'images/*', '', 'found no photo for a YOLO label'),
        ('yolo', 'labels/valid/*', '', 'no val photo has a label file'),
        ('yolo', 'images/valid/*', '', "'val' is 'images/valid', and there are no photos"),
        ('labelimg', '', 'annotations/a.xml', 'give the folder'),
    ],
)
def test_a_missing_part_is_named(layout, remove, path, message, write, photos, tmp_path):
    write(layout, tmp_path, photos)
    for file in list(tmp_path.glob(remove or 'nothing')):
        file.unlink()
    with pytest.raises(ValueError, match=message):
        read_annotations(tmp_path / path)


@pytest.mark.parametrize('layout', ['labelimg', 'yolo-classes'])
def test_supervision_reads_the_same_boxes(layout, write, photos, content, tmp_path):
    ours, images = content(read_annotations(write(layout, tmp_path, photos))), f'{tmp_path}/images'
    if layout == 'labelimg':
        theirs = sv.DetectionDataset.from_pascal_voc(images, f'{tmp_path}/annotations')
    else:
        (tmp_path / 'data.yaml').write_text(f'names: {NAMES}')
        theirs = sv.DetectionDataset.from_yolo(
            images, f'{tmp_path}/labels', f'{tmp_path}/data.yaml'
        )
    assert len(theirs) == len(ours)
    for path, found in theirs.annotations.items():
        boxes = ours[Path(path).name][1]
        assert [theirs.classes[label] for label in found.class_id] == [name for name, _ in boxes]
        corners = [value for _, (x, y, w, h) in boxes for value in (x, y, x + w, y + h)]
        assert found.xyxy.ravel().tolist() == pytest.approx(corners, abs=1e-3)


@st.composite
def data_sets(draw):
    name = st.text('ab é&<猫:0', min_size=1, max_size=4).map(lambda text: ' '.join(text.split()))
    names = draw(st.lists(name.filter(bool), min_size=1, max_size=3, unique=True))
    stems = st.sampled_from(['1', '01', '2008_000002', 'a', 'é b', 'a.rf.0'])
    photos = []
    for stem in draw(st.lists(stems, min_size=1, max_size=3, unique=True)):
        size = draw(st.integers(1, 3000)), draw(st.integers(1, 20))
        boxes = []
        for _ in range(draw(st.integers(1, 3))):
            x, y = (draw(st.integers(0, side - 1)) for side in size)
            sides = draw(st.integers(1, size[0] - x)), draw(st.integers(1, size[1] - y))
            boxes.append((draw(st.sampled_from(names)), [x, y, *sides]))
        subset = draw(st.sampled_from(['train', 'valid']))
        photos.append((subset, f'{stem}.jpg', Image.new('L', size), boxes))
    return photos, names


@settings(seeded, max_examples=15)
@given(data=data_sets())
def test_any_boxes_come_back_exactly(layout, write, content, tmp_path_factory, data):
    root = write(layout, tmp_path_factory.mktemp('set'), *data)
    assert content(read_annotations(root)) == content(data[0])


damage = st.sampled_from(
    [
        b'',
        b' ',
        b'\n',
        b'-',
        b'0',
        b'9' * 400,
        b'e999',
        b'nan',
        b'\xff',
        b'\0',
        *(bytes([c]) for c in b'<>[]{}":,./*&'),
    ]
)


@pytest.mark.parametrize(
    'layout, file',
    [
        ('labelimg', 'annotations/a.xml'),
        ('yolo', 'labels/train/a.txt'),
        ('yolo', 'data.yaml'),
        ('yolo-classes', 'labels/classes.txt'),
        ('voc-devkit', 'ImageSets/Main/val.txt'),
        ('roboflow-coco', 'train/_annotations.coco.json'),
    ],
)
def test_any_damage_gives_a_valid_data_set_or_a_named_cause(layout, file, write, photos, tmp_path):
    clean = (write(layout, tmp_path, photos) / file).read_bytes()

    @settings(seeded, max_examples=60)
    @given(st.integers(0, len(clean)), st.integers(0, 3), damage)
    def check(start, length, insert):
        (tmp_path / file).write_bytes(clean[:start] + insert + clean[start + length :])
        _read_or_refuse(tmp_path)

    check()


values = st.recursive(
    st.none() | st.booleans() | st.floats() | st.sampled_from([0, 1, -1, 10**400, '', '1', 'cat']),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.just('id'), inner),
    max_leaves=4,
)
FIELDS = dict(
    images=['id', 'file_name', 'width', 'neg_category_ids'],
    categories=['id', 'name', 'supercategory'],
    annotations=['id', 'image_id', 'category_id', 'bbox', 'area', 'iscrowd'],
)


def test_any_value_in_a_coco_field_is_valid_or_named(write, photos, tmp_path):
    clean = (write('coco', tmp_path, photos) / 'all.json').read_text()

    @settings(seeded, max_examples=200)
    @given(st.sampled_from([(k, field) for k in FIELDS for field in FIELDS[k]]), values)
    def check(place, value):
        dataset = json.loads(clean)
        dataset[place[0]][0][place[1]] = value
        (tmp_path / 'all.json').write_text(json.dumps(dataset))
        _read_or_refuse(tmp_path / 'all.json')

    check()


def _read_or_refuse(path):
    try:
        dataset = read_annotations(path)
    except (ValueError, FileNotFoundError) as error:
        assert re.match(rf'{re.escape(str(path))}.*: \S+ \S', str(error), re.DOTALL)
        return
    images, categories = ({r['id'] for r in dataset[key]} for key in ('images', 'categories'))
    assert len(images) == len(dataset['images'])
    for box in dataset['annotations']:
        assert box['image_id'] in images and box['category_id'] in categories
        assert all(abs(value) < float('inf') for value in box['bbox']) and min(box['bbox'][2:]) >= 0
