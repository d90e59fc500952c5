"""Folders of YOLO labels as people leave them: in several sittings, unfinished, or for Darknet."""

import pytest

from mmdet_ovext.formats import read_annotations

SUBSETS = dict(train=['a', 'b.1', 'c c'], val=['d', 'e'], test=['f'])


def test_each_folder_follows_its_own_names(write, photos, content, tmp_path):
    write('yolo-beside', tmp_path / 'a', photos[:1], ('cup', 'cat'))
    write('yolo-beside', tmp_path / 'b', photos[1:], ('cat', 'traffic cone', 'cup'))
    dataset = read_annotations(tmp_path)
    assert content(dataset) == content(photos)
    assert [c['name'] for c in dataset['categories']] == ['cup', 'cat', 'traffic cone']


def test_a_folder_without_names_takes_those_that_the_others_agree_on(
    write, photos, content, tmp_path
):
    write('yolo-beside', tmp_path / 'a', photos[:1])
    write('yolo-beside', tmp_path / 'b', photos[1:4])
    (tmp_path / 'a/classes.txt').unlink()
    assert content(read_annotations(tmp_path)) == content(photos[:4])
    write('yolo-beside', tmp_path / 'c', photos[4:], ('cat',))
    with pytest.raises(ValueError, match='a: YOLO labels need their class names'):
        read_annotations(tmp_path)


def test_names_beside_the_labels_must_not_contradict_data_yaml(write, photos, content, tmp_path):
    names = write('yolo', tmp_path, photos) / 'labels/valid/classes.txt'
    names.write_text('kitten\ncup\n')
    assert content(read_annotations(tmp_path)) == content(photos)
    names.write_text('cup\ncat\n')
    with pytest.raises(ValueError, match=r"'cup' is class 1, but 0 in .*classes\.txt"):
        read_annotations(tmp_path)


@pytest.fixture
def darknet(write, photos, tmp_path):
    write('yolo-beside', tmp_path / 'obj', photos)
    (tmp_path / 'obj/classes.txt').rename(tmp_path / 'obj.names')
    for subset in ('train', 'valid', 'test'):
        lines = [f'data/obj/{photo[1]}\n' for photo in photos if photo[0] == subset]
        (tmp_path / f'{subset}.txt').write_text(''.join(lines))
    return tmp_path


def test_darknets_lists_are_a_division(darknet):
    assert read_annotations(darknet)['subsets'] == SUBSETS
    (darknet / 'test.txt').write_text('gone.jpg')
    assert read_annotations(darknet)['subsets'] == dict(train=SUBSETS['train'], val=['d', 'e'])
    (darknet / 'valid.txt').write_text((darknet / 'train.txt').read_text())
    assert 'subsets' not in read_annotations(darknet)


@pytest.mark.parametrize(
    'line, message',
    [('gone.jpg', "no such photo: 'gone.jpg'"), ('C:\\obj\\a.jpg', 'train.txt too')],
)
def test_a_faulty_darknet_list_is_named(darknet, line, message):
    (darknet / 'valid.txt').write_text(line)
    with pytest.raises(ValueError, match=rf'valid\.txt: .*{message}'):
        read_annotations(darknet)


@pytest.mark.parametrize('form', ['{}2017', '{}_set', 'obj_{}_data'])
def test_other_names_of_subset_folders(form, write, photos, tmp_path):
    write('yolo', tmp_path, [(form.format(subset), *rest) for subset, *rest in photos])
    (tmp_path / 'data.yaml').unlink()
    (tmp_path / 'classes.txt').write_text('cat\ncup\ntraffic cone')
    assert read_annotations(tmp_path)['subsets'] == SUBSETS


@pytest.mark.parametrize('layout, labels', [('yolo', 'labels/train'), ('yolo-beside', '')])
def test_photos_without_a_label_file(layout, labels, write, photos, content, tmp_path, caplog):
    write(layout, tmp_path, photos)
    assert content(read_annotations(tmp_path)) == content(photos)
    assert 'without a label file count as empty: 1 of 6, such as c c.jpg' in caplog.text

    write(layout, tmp_path, [('train', f'new{i}.jpg', photos[0][2], []) for i in range(5)] + photos)
    with pytest.raises(ValueError, match=r'6 of its (8 train|11) photos have no label file'):
        read_annotations(tmp_path)

    (tmp_path / labels / 'c c.txt').touch()
    assert content(read_annotations(tmp_path)) == content(photos)
    assert 'those with none are left out: 5, such as new0.jpg' in caplog.text
