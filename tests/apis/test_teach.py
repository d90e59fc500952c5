"""``ovext teach`` on the published OWL-ViT."""

import json
import os
import shutil
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from safetensors.torch import save_file
from torchvision.ops import box_iou

from mmdet_ovext import OVInferencer
from mmdet_ovext.apis import calibrate, teach
from mmdet_ovext.apis.calibration import command as calibration
from mmdet_ovext.apis.teach import command
from mmdet_ovext.apis.teach.fitting import _folds
from mmdet_ovext.formats.taught import read_taught, write_taught

NAME = 'zorblat'
CAT = files('skimage.data') / 'chelsea.png'


def draw(seed, with_object=True):
    """Return a picture of a green disc and maybe a red triangle, and the triangle's box."""
    x, y, u, v = np.random.default_rng(seed).integers(10, 60, 4).tolist()
    picture = Image.new('RGB', (256, 192), (200, 200, 190))
    ImageDraw.Draw(picture).ellipse((128 + u, v + 40, 188 + u, v + 100), 'green')
    if with_object:
        ImageDraw.Draw(picture).polygon([(x, y + 60), (x + 30, y), (x + 60, y + 60)], 'red')
    return picture, [x, y, 60, 60]


def write_data(folder):
    (folder / 'empty').mkdir()
    images, boxes = [], []
    for index in range(3):
        picture, box = draw(index)
        picture.save(folder / f'{index}.png')
        images.append(dict(id=index, file_name=f'{index}.png', width=256, height=192))
        boxes.append(dict(image_id=index, category_id=1, bbox=box))
        boxes.append(dict(image_id=index, category_id=1, bbox=[0, 170, 20, 20], iscrowd=1))
    for index in range(2):
        draw(10 + index, False)[0].save(folder / f'empty/{index}.png')
    categories = [dict(id=1, name=NAME), dict(id=2, name='unused')]
    dataset = dict(images=images, annotations=boxes, categories=categories)
    (folder / 'labels.json').write_text(json.dumps(dataset))
    return dataset


@pytest.fixture(scope='module')
def owl():
    inferencer = OVInferencer(device='cpu')
    with pytest.MonkeyPatch.context() as patch:  # loaded once
        for module in (command, calibration):
            patch.setattr(module, 'OVInferencer', lambda **_: inferencer)
        yield inferencer


@pytest.fixture(scope='module')
def taught(owl, tmp_path_factory):
    write_data(folder := tmp_path_factory.mktemp('taught'))
    file = folder / 'shapes.safetensors'
    return file, teach(folder / 'labels.json', file, images=folder, empty=folder / 'empty')


def test_a_thing_with_no_name_is_learned(owl, taught):
    file, report = taught
    gain = report['gains'][NAME]
    assert (report['labelled'], report['empty'], report['left_out']) == (3, 2, ['unused'])
    assert gain['ap50'][1] > 0.95 and gain['alarms'][1] == 0 and gain['objects'] == 3
    picture, (x, y, w, h) = draw(99)
    [before], [after] = owl(picture, NAME), owl(picture, taught=file)
    assert len(before.pred_instances) == 0 and after.pred_instances.label_names == [NAME]
    assert box_iou(after.pred_instances.bboxes, torch.tensor([[x, y, x + w, y + h]])) > 0.7
    assert sorted(path.name for path in file.parent.glob('shapes*')) == [file.name]


def test_other_names_score_exactly_as_before(owl, taught):
    [plain] = owl(CAT, 'cat', True, 0)
    [mixed] = owl(CAT, [NAME, 'cat'], True, 0, taught=taught[0])
    found = mixed.pred_instances[mixed.pred_instances.labels == 1]
    assert found.scores.equal(plain.pred_instances.scores)
    assert found.bboxes.equal(plain.pred_instances.bboxes)


def test_empty_photos_alone_silence_a_false_alarm(owl, ovext, capsys):
    for index in range(3):  # a fixed camera, in changing light
        draw(0, False)[0].point(lambda x, index=index: x - 9 * index).save(f'{index}.png')
    options = ['--classes', 'green circle', '--empty', '.', '--out', 'a.safetensors']
    assert ovext('teach', '--classes', 'cup', '0.png', *options[2:]) == 2  # a swallowed input
    assert ovext('teach', *options) == 0
    assert 'green circle (0 boxes): empty pictures with a box above' in (
        out := capsys.readouterr().out
    )
    assert ': 3 -> 0' in out


def test_a_calibration_leaves_out_what_was_learned_from(owl, taught, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(taught[0].parent, 'site')
    Image.open('site/empty/0.png').save('site/empty/renamed.bmp')
    options = dict(out_file='site/a.json', taught='site/shapes.safetensors')
    with pytest.raises(ValueError, match='there are 0; 3 more were used to teach'):
        calibrate('site/empty', None, 0.96, **options)
    draw(20, False)[0].save('site/empty/new.png')
    record = calibrate('site/empty', None, 0.96, **options)
    assert (record['images']['photos'], record['images']['taught']) == (1, 3)

    os.rename('site', 'moved')
    [result] = owl(draw(99)[0], calibration='moved/a.json')
    assert result.pred_instances.label_names == [NAME]
    with pytest.MonkeyPatch.context() as patch, pytest.raises(ValueError, match='groups: fox was'):
        patch.setattr(owl, '_references', {})
        patch.setattr(owl.model, 'groups', dict(owl.model.groups, fox=['dog']))
        owl(CAT, calibration='moved/a.json')
    lessons = read_taught('moved/shapes.safetensors')
    header = {key: getattr(lessons, key) for key in ('model', 'weights', 'identity')}
    write_taught('moved/shapes.safetensors', lessons.lessons, dict(header, seen=[]))
    with pytest.raises(ValueError, match='a.json does not match: taught was'):
        owl(CAT, calibration='moved/a.json')


def test_a_file_of_another_model_or_kind_is_refused(owl, taught, color_model, tmp_path):
    file, other = read_taught(taught[0]), tmp_path / 'other.safetensors'
    header = dict(model='owlv2', weights='w', identity=dict(file.identity, weights='0'), seen=[])
    write_taught(other, file.lessons, header)
    with pytest.raises(ValueError, match="taught to another model, owlv2: weights was '0'"):
        owl(CAT, taught=other)
    with pytest.raises(ValueError, match='colors.py cannot be taught'):
        OVInferencer(color_model())(CAT, taught=taught[0])
    with pytest.raises(ValueError, match=rf"teaches \['{NAME}'\], and none of those is asked for"):
        owl(CAT, 'cat', taught=taught[0])
    other.write_bytes(taught[0].read_bytes().replace(b'version\\": 1', b'version\\": 2'))
    with pytest.raises(ValueError, match='has format version 2'):
        owl(CAT, taught=other)
    other.write_bytes(taught[0].read_bytes()[:-4096] + bytes(4096))
    with pytest.raises(ValueError, match='damaged: its tensors'):
        owl(CAT, taught=other)
    save_file(dict(w=torch.ones(1)), other)
    with pytest.raises(ValueError, match='not a file of `ovext teach`'):
        owl(CAT, taught=other)


@pytest.mark.parametrize(
    'spoil, options, message',
    [
        (lambda d: d.update(annotations=[]), {}, 'the labels have no box'),
        (lambda d: d['images'][1].update(width=300), {}, '1.png.*300'),
        (None, dict(empty='0.png'), '0.png is given as empty, but it has boxes'),
        (None, dict(classes='cat'), "unknown class 'cat'"),
        (None, dict(out_file='a.json'), 'must end in .safetensors'),
        (None, dict(out_file='mine.safetensors'), 'does not look like an output'),
        (None, dict(annotations=None, empty='empty'), 'or --classes with --empty'),
    ],
)
def test_bad_input_fails_before_the_model_loads(spoil, options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(command, 'OVInferencer', None)
    dataset = write_data(tmp_path)
    if spoil:
        spoil(dataset)
        Path('labels.json').write_text(json.dumps(dataset))
    save_file(dict(w=torch.ones(1)), 'mine.safetensors')
    before = sorted(os.listdir())
    with pytest.raises(ValueError, match=message):
        teach(**dict(annotations='labels.json', out_file='a.safetensors', images='.') | options)
    assert sorted(os.listdir()) == before


def test_folds_are_runs_of_each_kind():
    assert _folds([True] * 2 + [False] * 10) == [0, 1, 0, 0, 1, 1, 2, 2, 3, 3, 4, 4]
    assert _folds([False, True, False]) == [0, -1, 1]
