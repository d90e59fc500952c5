"""The command, with the shipped model on the photos in scikit-image's wheel."""

import importlib
import io
import json
import os
import shlex
import shutil
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import pytest
import torch
from PIL import Image
from torchvision.ops import box_convert, box_iou

from mmdet_ovext.paths import resource_path

PHOTOS = files('skimage.data')
MINI = ['--model', 'ov-dquo-mini']


@pytest.fixture
def main(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(resource_path('tools'))
    return importlib.import_module('ovext.cli').main


def run_python(*args, cwd):
    paths = [resource_path('tools'), resource_path('.')]
    env = {**os.environ, 'PYTHONPATH': os.pathsep.join(map(str, paths))}
    return subprocess.run([sys.executable, *args], cwd=cwd, env=env, capture_output=True, text=True)


@pytest.mark.parametrize('command', [[], ['detect'], ['calibrate'], ['score']])
def test_help_imports_nothing_heavy(command, tmp_path):
    done = run_python('-X', 'importtime', '-m', 'ovext', *command, '--help', cwd=tmp_path)
    assert done.returncode == 0 and done.stdout.startswith('usage: ovext')
    imported = {line.rpartition('|')[2].strip() for line in done.stderr.splitlines()}
    assert 'argparse' in imported and not imported & {'mmdet_ovext', 'torch', 'numpy'}


def test_detect_on_real_photos(tmp_path):
    (tmp_path / 'in' / 'déjà vu').mkdir(parents=True)
    for name in ('chelsea.png', 'motorcycle_left.png'):
        shutil.copy(PHOTOS / name, tmp_path / 'in')
    exif = Image.Exif()
    exif[0x0112] = 6
    with Image.open(PHOTOS / 'chelsea.png') as cat:
        cat.rotate(90, expand=True).save(tmp_path / 'in' / 'déjà vu' / 'chelsea.PNG', exif=exif)
    (tmp_path / 'in' / 'broken.jpg').write_text('not a photo')

    classes = ['bus', 'Cat', 'motorbike']
    done = run_python('-m', 'ovext', 'detect', 'in', '--classes', *classes, *MINI, cwd=tmp_path)
    assert done.stderr == 'skipped in/broken.jpg: not a photo in a format that can be read\n'
    assert done.returncode == 1
    assert done.stdout.startswith('in/chelsea.png: Cat ')
    assert sorted(os.listdir(tmp_path)) == ['in', 'outputs']

    out = tmp_path / 'outputs' / 'detect'
    dataset = json.loads((out / 'detections.json').read_bytes())
    cat, turned_cat, motorbike = (
        [box for box in dataset['annotations'] if box['image_id'] == image['id']]
        for image in dataset['images']
    )
    for boxes, name, truth in (
        (cat, 'Cat', [0, 0, 420, 300]),
        (motorbike, 'motorbike', [115, 75, 690, 450]),
    ):
        assert {classes[box['category_id'] - 1] for box in boxes} == {name}
        best = box_convert(torch.tensor([boxes[0]['bbox']]), 'xywh', 'xyxy')
        assert box_iou(best, torch.tensor([truth], dtype=best.dtype)) > 0.5
    assert [box['bbox'] for box in turned_cat] == [box['bbox'] for box in cat]
    for image in dataset['images']:
        with Image.open(out / image['picture']) as picture:
            assert picture.size == (image['width'], image['height'])


def test_an_absent_class_alone_finds_nothing_and_succeeds(main, capsys):
    arguments = ['--classes', 'bus', '--per-class', '--score-thr', '0.25', '--out', 'out', *MINI]
    assert main(['detect', str(PHOTOS / 'chelsea.png'), *arguments]) == 0
    assert 'chelsea.png: nothing' in capsys.readouterr().out
    dataset = json.loads(Path('out/detections.json').read_bytes())
    assert (len(dataset['images']), dataset['annotations']) == (1, [])
    settings = dataset['info']['settings']
    assert (settings['per_class'], settings['score_thr']) == (True, 0.25)


def test_a_name_that_the_terminal_cannot_show_is_escaped(main, monkeypatch):
    shutil.copy(PHOTOS / 'chelsea.png', 'café.png')
    monkeypatch.setattr(sys, 'stdout', io.TextIOWrapper(io.BytesIO(), 'ascii', write_through=True))
    assert main(['detect', 'café.png', '--classes', 'cat', *MINI]) == 0
    assert sys.stdout.buffer.getvalue().startswith(rb'caf\xe9.png: cat ')


@pytest.mark.parametrize(
    'arguments, message',
    [
        ('detect gone.jpg --classes cat', 'gone.jpg: no such file or folder'),
        ('detect a.jpg --classes cat --classes Cat', "'Cat' is repeated"),
        ('detect a.jpg --classes cat --model yolo', "unknown model 'yolo'"),
        ('detect a.jpg --classes cat --weights gone.pth', 'gone.pth: no such weights file'),
        ('detect a.jpg --classes cat --device gpu', "device 'gpu'"),
        ('detect a.jpg --classes cat --sinks 8 --model ov-dquo-mini', 'no attention sinks'),
        ('detect a.jpg --classes cat --sink-init mean --model ov-dquo-mini', 'no attention sinks'),
        (
            'detect a.jpg --classes cat --sink-discard pair --model ov-dquo-mini',
            'no attention sinks',
        ),
        ('detect a.jpg --classes cat a.jpg', "'a.jpg' is a file"),
        ('detect a.jpg --classes cat ./', "'./' is a file or folder"),
        ('detect a.jpg --classes cat,dog', "'cat,dog' looks like several classes"),
        ('detect a.jpg --classes "cat . dog ."', 'looks like several classes'),
        ('detect a.jpg --classes "st. bernard, wet" 1,000 --model yolo', 'unknown model'),
        ('detect a.jpg --classes mine.txt', 'as --classes-file'),
        ('detect a.jpg --classes-file gone.txt', 'gone.txt: no such file'),
        ('detect a.jpg --classes cat --frame-stride 0', 'frame stride'),
        ('detect a.jpg --classes cat --calibration a.jpg', 'a.jpg: not valid JSON'),
        ('calibrate a.jpg --classes cat --alarm-rate 5 --out c.json', '5% is 0.05'),
        ('score gone.json --ann a.jpg', 'a.jpg: not valid JSON'),
        ('score gone.json --ann a.jpg --json ./a.jpg', 'could overwrite this input'),
    ],
)
def test_a_mistake_is_one_line(main, capsys, arguments, message):
    Path('a.jpg').touch()
    assert main(shlex.split(arguments)) == 2
    out, err = capsys.readouterr()
    assert out == '' and err.count('\n') == 1 and message in err
    assert os.listdir() == ['a.jpg']


def test_weights_that_would_run_code_are_refused(main, capsys, code_pickle):
    arguments = ['--classes', 'cat', '--weights', str(code_pickle), *MINI]
    assert main(['detect', str(PHOTOS / 'chelsea.png'), *arguments]) == 2
    assert 'code.pth' in capsys.readouterr().err


def test_calibrate_on_dogs_and_then_find_only_the_bus(main, shared):
    dataset = json.loads((shared / 'voc07' / 'val.json').read_bytes())
    paths = {x['id']: str(shared / 'voc07' / 'images' / x['file_name']) for x in dataset['images']}

    def holding(name):
        [wanted] = [x['id'] for x in dataset['categories'] if x['name'] == name]
        boxes = [box for box in dataset['annotations'] if box['category_id'] == wanted]
        boxes.sort(key=lambda box: -box['area'])
        return list(dict.fromkeys(paths[box['image_id']] for box in boxes))

    dogs, bus = holding('dog'), holding('bus')[0]
    Path('broken.jpg').touch()
    Path('classes.txt').write_bytes(b'\xef\xbb\xbfbus\r\n')
    options = ['--classes-file', 'classes.txt', *MINI, '--out']
    rate = ['--alarm-rate', '0.25']  # which takes 11 photos
    assert main(['calibrate', *dogs[:11], 'broken.jpg', *rate, *options, 'bus.json']) == 1
    assert main(['detect', bus, *dogs[11:15], '--calibration', 'bus.json', *options, 'out']) == 0
    found = json.loads(Path('out/detections.json').read_bytes())['annotations']
    flagged = {box['image_id'] for box in found}
    assert 1 in flagged and len(flagged) <= 2


def test_bad_usage_is_one_line(main, capsys):
    with pytest.raises(SystemExit, match='2'):
        main(['calibrate', 'a.jpg'])
    [line] = capsys.readouterr().err.splitlines()
    assert 'required: --out' in line
    with pytest.raises(SystemExit, match='2'):
        main(['calibrate', 'a.jpg', '--out', 'a.json'])
    [line] = capsys.readouterr().err.splitlines()
    assert '--alarm-rate --alarms-per-day is required' in line
    assert main(['detect', 'a.jpg']) == 2
    assert 'no classes were given' in capsys.readouterr().err


def test_score(main, capsys):
    """One true box at 0.6 and one false alarm at 0.8: no threshold keeps only the first."""
    box = dict(image_id=1, bbox=[10, 10, 50, 50])
    annotations = dict(
        images=[dict(id=1, file_name='a.jpg', width=100, height=100)],
        categories=[dict(id=1, name='cat'), dict(id=2, name='bus')],
        annotations=[dict(box, id=1, category_id=1, area=2500, iscrowd=0)],
    )
    results = [dict(box, category_id=1, score=0.6), dict(box, category_id=2, score=0.8)]
    Path('ann.json').write_text(json.dumps(annotations))
    Path('results.json').write_text(json.dumps(results))
    assert main(['score', 'results.json', '--ann', 'ann.json', '--json', 'new/scores.json']) == 0
    scores = json.loads(Path('new/scores.json').read_bytes())
    assert [scores[key] for key in ('AP', 'AP_fpr0.25', 'thr_fpr0.25')] == pytest.approx(
        [1, 0, 0.8]
    )
    assert ' 0.804 |' in capsys.readouterr().out
