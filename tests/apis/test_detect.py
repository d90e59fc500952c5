import json
import os
from pathlib import Path

import pytest
from PIL import Image
from pycocotools.coco import COCO

from mmdet_ovext.apis import detect_photos


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(image, *paths):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        image.save(path)


def file_names(dataset):
    return [image['file_name'] for image in dataset['images']]


def test_the_data_set_pictures_and_printout(color_model, patches, capsys):
    save(patches, 'in/a/x.png')
    save(Image.new('RGB', (300, 400)), 'in/b/x.png')
    config = color_model()
    detect_photos(['in', 'in/b/x.png'], ['blue', 'red'], 'out', model=config)

    dataset = json.loads(Path('out/detections.json').read_bytes())
    weights = str(config.with_suffix('.safetensors'))
    settings = dict(precision='fp32', sinks=None, per_class=False, score_thr=0.3)
    assert dataset['info'] == dict(
        format_version=1, settings=dict(settings, model=str(config), weights=weights), unreadable=[]
    )
    assert dataset['categories'] == [dict(id=1, name='blue'), dict(id=2, name='red')]
    assert dataset['images'] == [
        dict(id=1, file_name='in/a/x.png', width=200, height=100, picture='drawn/00001_x.jpg'),
        dict(id=2, file_name='in/b/x.png', width=300, height=400, picture='drawn/00002_x.jpg'),
    ]
    common = dict(image_id=1, iscrowd=0)
    assert [box.pop('score') for box in dataset['annotations']] == pytest.approx([0.9, 0.6])
    assert dataset['annotations'] == [
        dict(common, id=1, category_id=2, bbox=[10, 20, 40, 40], area=1600),
        dict(common, id=2, category_id=1, bbox=[120, 50, 80, 40], area=3200),
    ]
    with Image.open('out/drawn/00002_x.jpg') as picture:
        assert picture.size == (300, 400)
    assert capsys.readouterr().out.splitlines()[:3] == [
        'in/a/x.png: red 0.90, blue 0.60',
        'in/b/x.png: nothing',
        'Boxes above 0.3: 2. Photos: 1 with boxes, 1 without, 0 unreadable.',
    ]
    assert COCO('out/detections.json').getImgIds(catIds=[2]) == [1]


def test_an_unreadable_file_costs_only_itself(color_model, patches, capsys):
    save(patches, 'in/a.png', 'in/d.png')
    Path('in/b.jpg').write_text('not a photo')
    Path('in/c.jpg').symlink_to('gone.jpg')
    dataset = detect_photos(['in'], 'red', 'out', model=color_model())
    assert file_names(dataset) == ['in/a.png', 'in/d.png']
    assert [(box['id'], box['image_id']) for box in dataset['annotations']] == [(1, 1), (2, 4)]
    assert [file['file_name'] for file in dataset['info']['unreadable']] == ['in/b.jpg', 'in/c.jpg']
    assert 'skipped in/b.jpg: not a photo' in capsys.readouterr().err


def test_awkward_names_stay_inside_the_output_folder(color_model, patches):
    names = sorted(['in/-$(a) é; b.PNG', f'in/{"é" * 124}.png', f'in/{"é" * 124}a.png'])
    save(patches, *names)
    dataset = detect_photos(['in'], ['red', '../<b>'], 'out', model=color_model())
    assert file_names(dataset) == names
    assert len(list(Path('out/drawn').glob('*.jpg'))) == 3
    assert sorted(os.listdir()) == ['in', 'out']


@pytest.mark.parametrize('out', ['in', 'in/found'])
def test_output_inside_the_input_is_not_read_back(color_model, patches, out):
    save(patches, 'in/a.jpg', 'in/found/mine.jpg')
    before = Path('in/a.jpg').read_bytes()
    for out_dir in (out, out, 'elsewhere'):
        dataset = detect_photos(['in'], 'red', out_dir, model=color_model())
        assert file_names(dataset) == ['in/a.jpg', 'in/found/mine.jpg']
    assert Path('in/a.jpg').read_bytes() == before


def test_outputs_never_replace_inputs_or_the_users_files(color_model, patches):
    save(patches, 'a.jpg', 'mine/drawn/00001_a.jpg')
    config = color_model()
    with pytest.raises(ValueError, match='files that ovext did not write'):
        detect_photos(['a.jpg'], 'red', 'mine', model=config)
    with pytest.raises(ValueError, match='a.jpg: the output folder is a file'):
        detect_photos(['a.jpg'], 'red', 'a.jpg', model=config)
    detect_photos(['a.jpg'], 'red', 'out', model=config)
    for output in ('out/drawn', 'out/detections.json'):
        with pytest.raises(ValueError, match='could overwrite this input'):
            detect_photos(['a.jpg', output], 'red', 'out', model=config)


def test_bad_arguments_fail_before_the_model_loads(patches):
    save(patches, 'a.jpg')
    with pytest.raises(FileNotFoundError, match='gone.jpg'):
        detect_photos(['a.jpg', 'gone.jpg'], 'red', 'out', model='no such model')
    with pytest.raises(ValueError, match='repeated'):
        detect_photos(['a.jpg'], ['red', 'red'], 'out', model='no such model')
    with pytest.raises(ValueError, match='between 0 and 1'):
        detect_photos(['a.jpg'], 'red', 'out', model='no such model', score_thr=50)
    assert os.listdir() == ['a.jpg']


def test_a_string_is_one_input(color_model, patches):
    save(patches, 'in/x.png')
    assert file_names(detect_photos('in', 'red', 'out', model=color_model())) == ['in/x.png']


def test_a_second_run_removes_the_pictures_of_the_first_and_nothing_else(color_model, patches):
    save(patches, 'a.png', 'b.png', 'c.png')
    config = color_model()
    detect_photos(['a.png', 'b.png', 'c.png'], 'red', 'out', model=config)
    Path('out/drawn/00009_copy.jpg').write_bytes(Path('out/drawn/00002_b.jpg').read_bytes())
    Path('out/drawn/00003_c.jpg').write_text('edited')
    dataset = detect_photos(['a.png', 'c.png'], 'blue', 'out', model=config)
    listed = [Path(image['picture']).name for image in dataset['images']]
    assert listed == ['00001_a.jpg', '00002_c.jpg']
    left = sorted(path.name for path in Path('out/drawn').glob('*.jpg'))
    assert left == [*listed, '00003_c.jpg', '00009_copy.jpg']
