import numpy as np
import pytest
from mmdet.datasets import VOCDataset

from mmdet_ovext.formats import read_annotations, read_voc

XML = """<annotation>
  <size><width>50</width><height>40</height></size>
  <object>
    <name>person</name>
    <part><name>head</name><bndbox><xmin>2</xmin><ymin>2</ymin><xmax>4</xmax><ymax>4</ymax></bndbox></part>
    <bndbox><xmin>1</xmin><ymin>1</ymin><xmax>50</xmax><ymax>40</ymax></bndbox>
  </object>
  <object>
    <name>bus</name><difficult>1</difficult>
    <bndbox><ymin>5.5</ymin><xmin>11</xmin><xmax>20</xmax><ymax>8</ymax></bndbox>
  </object>
</annotation>"""  # noqa: E501


@pytest.fixture
def devkit(tmp_path):
    def write(xml=XML, listing='000012\n', year='VOC2007'):
        for name, text in [('Annotations/000012.xml', xml), ('ImageSets/Main/val.txt', listing)]:
            (tmp_path / year / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / year / name).write_bytes(text.encode())
        return tmp_path

    return write


def test_by_hand(devkit):
    dataset = read_voc(devkit(), 'val')
    assert dataset['images'] == [dict(id=12, file_name='000012.jpg', width=50, height=40)]
    assert dataset['annotations'] == [
        dict(id=1, image_id=12, category_id=15, bbox=[0, 0, 50, 40], area=2000, iscrowd=0),
        dict(id=2, image_id=12, category_id=6, bbox=[10, 4.5, 10, 3.5], area=35, iscrowd=1),
    ]
    assert (len(dataset['categories']), dataset['categories'][5]) == (20, dict(id=6, name='bus'))


def test_files_saved_on_windows_read_the_same(devkit):
    clean = read_voc(devkit(), 'val')
    root = devkit('\ufeff' + XML.replace('\n', '\r\n'), '\ufeff000012 \r\n\r\n')
    assert read_voc(root / 'VOC2007', 'val') == clean


@pytest.mark.parametrize(
    ('files', 'message'),
    [
        (dict(xml=XML[:99]), r'000012\.xml: .*line'),
        (dict(xml=XML.replace('bus', ' ')), r'000012\.xml: an <object> has no <name>'),
        (dict(xml=XML.replace('5.5', '5,5')), r"000012\.xml: <bndbox/ymin> .* '5,5'"),
        (dict(xml=XML.replace('5.5', 'nan')), r'000012\.xml: <bndbox/ymin>'),
        (dict(xml=XML.replace('5.5', '9')), r'000012\.xml: the box of a bus ends before'),
        (dict(xml=XML.replace('<width>50', '<width>0')), r'000012\.xml: <size/width>'),
        (dict(listing=''), r'val\.txt: the list is empty'),
        (dict(listing='000013'), r'000013\.xml: no such file, though .*val\.txt'),
        (dict(listing='000012 -1'), r"val\.txt: '000012 -1' is a line of one class"),
        (dict(listing='000012\n000012'), r'val\.txt.*000012 is listed twice'),
    ],
)
def test_bad_input_names_the_file_and_the_cause(devkit, files, message):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        read_voc(devkit(**files), 'val')


def test_the_folder_and_the_image_set_must_be_unambiguous(devkit, tmp_path):
    with pytest.raises(FileNotFoundError, match='not a VOC folder'):
        read_voc(tmp_path, 'val')
    with pytest.raises(FileNotFoundError, match=r"train\.txt: no such image set.*\['val'\]"):
        read_voc(devkit(), 'train')
    with pytest.raises(ValueError, match='give one of .*VOC2007, .*VOC2012'):
        read_voc(devkit(year='VOC2012'), 'val')


def test_real_files_agree_with_mmdets_reader(shared):
    ours = read_voc(shared / 'voc12_xml', 'val')
    theirs = VOCDataset(
        data_root=str(shared / 'voc12_xml'),
        ann_file='VOC2012/ImageSets/Main/val.txt',
        data_prefix=dict(sub_data_root='VOC2012/'),
        test_mode=True,
    )
    items = [theirs.get_data_info(index) for index in range(len(theirs))]
    assert [(i['id'], i['width']) for i in ours['images']] == [
        (int(item['img_id']), item['width']) for item in items
    ]
    expected = [
        (box['bbox_label'] + 1, box['ignore_flag'], *box['bbox'])
        for item in items
        for box in item['instances']
    ]
    rows = np.array([(b['category_id'], b['iscrowd'], *b['bbox']) for b in ours['annotations']])
    rows[:, 4:] += rows[:, 2:4] - 1  # mmdet's boxes end on their last pixel, and ours after it
    assert np.array_equal(rows, expected) and rows[:, 1].any()


def names(dataset):
    return [category['name'] for category in dataset['categories']]


@pytest.fixture
def pets(write, photos, tmp_path):
    photos = [
        (*photo[:3], [('cat' if photo[0] == 'train' else 'dog', [1, 1, 5, 5])]) for photo in photos
    ]
    return write('voc-devkit', tmp_path, photos)


@pytest.mark.parametrize('part', ['', 'Annotations', 'ImageSets/Main/val.txt'])
def test_only_official_files_have_the_20_classes(pets, part):
    assert names(read_annotations(pets / part)) == ['cat', 'dog']
    source = '<source><database>The VOC2007 Database</database></source><size>'
    for file in pets.glob('Annotations/*'):
        file.write_text(file.read_text().replace('<size>', source))
    assert names(read_annotations(pets / part)) == list(VOCDataset.METAINFO['classes'])


def test_an_image_set_of_numbered_images_has_the_20_classes(devkit):
    root = devkit()
    assert read_annotations(root / 'VOC2007/ImageSets/Main/val.txt') == read_voc(root, 'val')


@pytest.mark.parametrize('listing', ['zz', 'f\nzz', 'd\ne', 'a', 'f -1'])
def test_a_faulty_test_list_is_left_out_beside_val(pets, listing, caplog):
    (pets / 'ImageSets/Main/test.txt').write_text(listing)
    assert read_annotations(pets)['subsets'] == dict(train=['a', 'b.1', 'c c'], val=['d', 'e'])
    assert 'test.txt' in caplog.text and 'the test subset is left out' in caplog.text


def test_a_test_list_that_serves_for_validation_must_be_sound(pets):
    (pets / 'ImageSets/Main/val.txt').unlink()
    (pets / 'ImageSets/Main/test.txt').write_text('f\na')
    with pytest.raises(ValueError, match='a is listed twice, or in two sets'):
        read_annotations(pets)
