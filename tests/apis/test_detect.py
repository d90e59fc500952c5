import csv
import json
import os
import sys
from pathlib import Path

import pytest
from PIL import Image
from pycocotools.coco import COCO

from mmdet_ovext.apis import detect_photos
from mmdet_ovext.media.video import read_video


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(image, *paths):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        image.save(path)


def file_names(dataset):
    return [image['file_name'] for image in dataset['images']]


def test_the_data_set_pictures_and_printout(ovext, color_model, patches, capsys):
    save(patches, 'in/a/x.png')
    save(Image.new('RGB', (300, 400)), 'in/b/x.png')
    config = color_model()
    options = ['--classes', 'blue', 'red', '--out', 'out', '--model', config]
    assert ovext('detect', 'in', 'in/b/x.png', *options) == 0

    dataset = json.loads(Path('out/detections.json').read_bytes())
    weights = str(config.with_suffix('.safetensors'))
    settings = dict(precision='fp32', sinks=None, per_class=False, score_thr=0.3, one_box=True)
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


def test_an_unreadable_file_costs_only_itself(color_model, patches, caplog):
    save(patches, 'in/a.png', 'in/d.png')
    Path('in/b.jpg').write_text('not a photo')
    Path('in/c.jpg').symlink_to('gone.jpg')
    dataset = detect_photos(['in'], 'red', 'out', model=color_model())
    assert file_names(dataset) == ['in/a.png', 'in/d.png']
    assert [(box['id'], box['image_id']) for box in dataset['annotations']] == [(1, 1), (2, 4)]
    assert [file['file_name'] for file in dataset['info']['unreadable']] == ['in/b.jpg', 'in/c.jpg']
    assert 'skipped in/b.jpg: not a photo' in caplog.text


def test_other_files_in_a_folder_are_counted(ovext, color_model, patches, capsys):
    save(patches, 'in/a.png')
    for name in ('a.xmp', 'b.XMP', 'README', '.hidden'):
        Path('in', name).touch()
    assert ovext('detect', 'in', '--classes', 'red', '--out', 'out', '--model', color_model()) == 0
    line = 'Other files, passed over: 3 (2 .xmp, 1 without extension).'
    assert line in capsys.readouterr().out and line in Path('out/summary.txt').read_text()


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


def test_the_table_keeps_names_as_text(color_model, patches):
    save(patches, '=1+1, "é".png')
    detect_photos('=1+1, "é".png', ['@x', 'red'], 'out', model=color_model())
    with open('out/detections.csv', encoding='utf-8-sig', newline='') as file:
        assert list(csv.reader(file)) == [
            ['image_id', 'file_name', 'frame', 'seconds', 'class', 'score', 'x1', 'y1', 'x2', 'y2'],
            ['1', '\'=1+1, "é".png', '', '', 'red', '0.9', '10.00', '20.00', '50.00', '60.00'],
        ]


@pytest.mark.skipif(sys.platform != 'linux', reason='other systems refuse such names')
def test_a_name_that_is_not_text_breaks_no_output(color_model, patches, film):
    name = os.fsdecode(b'in/caf\xe9\n')
    save(patches, f'{name}.png')
    film('a.mp4', [patches]).rename(f'{name}.mp4')
    dataset = detect_photos('in', 'red', 'out', model=color_model())
    assert file_names(dataset) == [f'{name}.mp4#frame=0', f'{name}.png']
    line = r'in/caf\udce9\n.png: red 0.90'
    assert line in Path('out/summary.txt').read_text()


def test_a_video_beside_a_photo(color_model, patches, film):
    dark = Image.new('RGB', patches.size)
    seen = [*range(10, 15), *range(18, 21), *range(50, 60)]  # the first two are 0.4 s apart
    film('in/a.mkv', [patches if index in seen else dark for index in range(60)])
    save(patches, 'in/b.png')
    dataset = detect_photos('in', ['red', 'cat'], 'out', model=color_model(), frame_stride=2)

    assert dataset['info']['settings']['frame_stride'] == 2
    assert [image['id'] for image in dataset['images']] == list(range(1, 32))
    common = dict(video='in/a.mkv', width=200, height=100, picture='drawn/00001_a.mp4')
    assert dataset['images'][5] == dict(
        common, id=6, file_name='in/a.mkv#frame=10', frame=10, seconds=1.0
    )
    assert [box['image_id'] for box in dataset['annotations']] == [6, 7, 8, 10, 11, *range(26, 32)]
    assert {tuple(box['bbox']) for box in dataset['annotations']} == {(10, 20, 40, 40)}
    assert Path('out/summary.txt').read_text().splitlines() == [
        'Boxes above 0.3: 11. Photos: 1 with boxes, 0 without, 0 unreadable. '
        'Video frames: 10 with boxes, 20 without.',
        '  red: 11, in 11 of 31 images',
        'Visits in videos: red 1.',
        '',
        'in/a.mkv: 30 frames examined',
        '  0:00:01.0 to 0:00:02.0  red (best 0.90)',
        '  0:00:05.0 to 0:00:05.8  red (best 0.90)',
        '  visit 1: 0:00:01.2 to 0:00:05.8  red (best 0.90)',
        'in/b.png: red 0.90',
    ]
    assert (
        Path('out/detections.csv')
        .read_text('utf-8')
        .splitlines()[1]
        .startswith('6,in/a.mkv,10,1.0,red,')
    )
    drawn = list(read_video('out/drawn/00001_a.mp4'))
    assert (len(drawn), drawn[0].fps) == (30, 5)
    # The box's lower edge, at twice the size, in the green of the first class.
    assert [drawn[index].image[119, 60, 1] > 127 for index in (0, 5)] == [False, True]

    detect_photos('in', 'red', 'out', model=color_model(), frame_stride=60, draw=False)
    assert os.listdir('out/drawn') == ['.ovext-output']


def test_a_damaged_video_gives_what_it_has_and_says_so(color_model, patches, film, caplog):
    for path in (film('in/a.avi', [patches] * 20), film('in/b.mp4', [patches] * 20)):
        path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    dataset = detect_photos('in', 'red', 'out', model=color_model(), frame_stride=4)
    assert [image['video'] for image in dataset['images']] in (['in/a.avi'] * n for n in (2, 3))
    [cut], [unreadable] = dataset['info']['damaged'], dataset['info']['unreadable']
    assert (cut['file_name'], unreadable['file_name']) == ('in/a.avi', 'in/b.mp4')
    assert cut['error'].endswith('of 0:00:02.0') and cut['error'] in caplog.text
    assert sorted(os.listdir('out/drawn')) == ['.ovext-output', '00001_a.mp4']


def test_a_class_file_is_read_and_never_replaced(color_model, patches):
    save(patches, 'a.png')
    Path('summary.txt').write_text('blue\na red thing, on the left\n')
    dataset = detect_photos('a.png', Path('summary.txt'), 'out', model=color_model())
    assert [x['name'] for x in dataset['categories']] == ['blue', 'a red thing, on the left']
    with pytest.raises(ValueError, match='summary.txt: the output summary.txt could overwrite'):
        detect_photos('a.png', Path('summary.txt'), '.', model=color_model())


@pytest.mark.parametrize(
    'name, content',
    [
        ('summary.txt', 'Notes on the field trip\n'),
        ('detections.csv', 'date,species\n'),
        ('detections.json', '{"info": {"year": 2017}, "images": []}'),
    ],
)
def test_a_users_file_under_the_name_of_an_output_is_kept(patches, name, content):
    save(patches, 'a.png')
    Path(name).write_text(content)
    with pytest.raises(ValueError, match=f'{name} does not look like an output'):
        detect_photos('a.png', 'red', '.', model='never loaded')
    assert Path(name).read_text() == content and sorted(os.listdir()) == ['a.png', name]
