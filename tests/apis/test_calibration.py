import json
import os
import shutil
from pathlib import Path

import pytest
import torch
from mmdet.registry import MODELS
from PIL import Image

from mmdet_ovext.apis import OVInferencer, calibrate, detect_photos


@MODELS.register_module(force=True)
class BrightnessDetector(MODELS.get('ColorDetector')):
    """Scores a box by the brightest pixel, and halves that for each name ahead of its own."""

    def forward(self, inputs, data_samples, mode):
        [sample] = super().forward(inputs, data_samples, mode)
        found = sample.pred_instances
        found.scores = inputs.max() / 256 / 2.0**found.labels
        return [sample]


@pytest.fixture
def model(color_model, tmp_path, monkeypatch):
    """Fill empty/ with photos that score 0.5 + i / 256 for i up to 19, and return the config."""
    monkeypatch.chdir(tmp_path)
    Path('empty').mkdir()
    for index in range(20):
        red(index).save(f'empty/{index:02d}.png')
    return color_model(**{'model.type': 'BrightnessDetector'})


def red(level):
    return Image.new('RGB', (40, 10), (128 + level, 0, 0))


@pytest.fixture
def calibrated(model):
    """At a rate of 0.3, 20 images allow two alarms: P(X <= 2) = 0.035 and P(X <= 3) = 0.107."""
    return calibrate('empty', ['red', 'blue'], 0.3, 'gate.json', model=model)


def test_the_file_the_pictures_and_the_printout(capsys, calibrated, model):
    assert json.loads(Path('gate.json').read_bytes()) == calibrated
    assert calibrated['score_thr'] == (128 + 17) / 256
    assert calibrated['images'] == dict(photos=20, frames=0, duplicates=0, alarms=2)
    assert calibrated['fingerprint'] == OVInferencer(model).fingerprint
    assert [x['file_name'] for x in calibrated['highest']] == [
        f'empty/{index}.png' for index in range(19, 11, -1)
    ]
    assert all(Path(entry['picture']).is_file() for entry in calibrated['highest'])
    assert sorted(os.listdir()) == ['empty', 'gate-highest', 'gate.json']
    out = capsys.readouterr().out
    assert 'Threshold 0.5664: with 95% confidence, at most 30%' in out
    assert '  0.574 red: empty/19.png' in out and 'stray boxes' not in out


def test_detect_flags_the_images_that_the_file_counts(calibrated, model):
    dataset = detect_photos('empty', ['red', 'blue'], 'out', model=model, calibration='gate.json')
    assert [box['image_id'] for box in dataset['annotations']] == [19, 20]
    settings = dataset['info']['settings']
    assert (settings['score_thr'], settings['alarm_rate']) == (calibrated['score_thr'], 0.3)


def test_moved_weights_and_reordered_classes_give_the_same_boxes(calibrated, model):
    moved = shutil.move(model.with_suffix('.safetensors'), 'moved.safetensors')
    Path('saved.json').write_text(Path('gate.json').read_text(), 'utf-8-sig', newline='\r\n')
    inferencer = OVInferencer(shutil.copy(model, 'copy.py'), moved)
    quiet, alarm = inferencer([red(17), red(18)], ['blue', 'Red'], calibration='saved.json')
    found = alarm.pred_instances
    assert (found.labels.tolist(), found.label_names) == ([1], ['Red'])
    assert found.scores.tolist() == [(128 + 18) / 256] and len(quiet.pred_instances) == 0


def test_a_mismatch_is_refused_by_name(calibrated, model, color_model, monkeypatch):
    def refused(message, classes=('red', 'blue'), **options):
        with pytest.raises(ValueError, match=f'gate.json does not match: {message}'):
            detect_photos('empty', classes, 'out', calibration='gate.json', **options)

    refused(r"the classes \['blue'\] were calibrated and are missing", 'red', model='never loaded')
    refused(r"the classes \['cat'\] were not", ['red', 'blue', 'cat'], model='never loaded')
    refused('per_class .* was False', per_class=True, model='never loaded')
    refused('config was', model=color_model())
    other = color_model(scores=(1.0, 1.0, 1.0)).with_suffix('.safetensors')
    refused('weights was', model=model, weights=other)
    monkeypatch.setattr(torch.cpu, 'get_capabilities', lambda: dict(bf16=True), raising=False)
    refused("precision was 'fp32'", model=model, precision='bf16', device='cpu')
    assert not Path('out').exists()
    with pytest.raises(ValueError, match='not both'):
        OVInferencer(model)(red(0), 'red', score_thr=0.5, calibration='gate.json')


@pytest.mark.parametrize(
    'change, message',
    [
        (dict(format_version=2), 'has format version 2'),
        (dict(score_thr=float('nan')), "'score_thr' must be a number from 0 to 1"),
        (dict(classes='red'), "'classes' must be a list"),
        (dict(fingerprint=None), "'fingerprint' must be an object"),
    ],
)
def test_a_damaged_file_is_named(change, message, tmp_path):
    record = dict(format_version=1, score_thr=0.5, alarm_rate=0.05, classes=['red'])
    record.update(per_class=False, model='m', fingerprint={})
    (tmp_path / 'bad.json').write_text(json.dumps(record | change))
    with pytest.raises(ValueError, match=f'bad.json.*{message}'):
        detect_photos([], 'red', tmp_path, model='m', calibration=tmp_path / 'bad.json')


def test_copies_and_unreadable_files_do_not_count(model, capsys):
    red(0).save('empty/copy.bmp')
    Path('empty/broken.jpg').write_text('not a photo')
    # 0.138 takes 21 images, and the model is not loaded to find that out.
    with pytest.raises(ValueError, match='at least 21 .* there are 20; 1 more repeat'):
        calibrate('empty', 'red', 0.138, 'gate.json', model='never loaded')
    assert 'not counted: empty/broken.jpg' in capsys.readouterr().err
    assert os.listdir() == ['empty']

    for _ in range(2):  # and neither do the pictures of an earlier calibration
        record = calibrate('empty', 'red', 0.14, 'empty/gate.json', model=model)
        assert record['images'] == dict(photos=20, frames=0, duplicates=1, alarms=0)
        assert [file['file_name'] for file in record['unreadable']] == ['empty/broken.jpg']


def test_a_video_is_sampled_sparsely(model, film, capsys):
    path = film('a.mkv', [red(min(index, 100)) for index in range(120)], fps=4)
    with pytest.raises(ValueError, match=r'at least 9 .* are 6; a video gives one every 5 s'):
        calibrate(path, 'red', 0.3, 'gate.json', model='never loaded')
    record = calibrate(path, 'red', 0.3, 'gate.json', model=model, frame_gap=2.5)
    assert record['images'] == dict(photos=0, frames=11, duplicates=1, alarms=0)
    assert (record['highest'][0]['frame'], record['score_thr']) == (100, 228 / 256)
    out = capsys.readouterr().out
    assert 'frames 2.5 s apart to be independent' in out and 'a.mkv at 0:00:25.0' in out


def test_images_without_boxes_count_as_empty(model, capsys):
    record = calibrate('empty', 'blue', 0.3, 'gate.json', model=model)
    assert (record['score_thr'], record['images']['photos'], record['highest']) == (0, 20, [])
    assert "below the model's own 0.3" in capsys.readouterr().out


def test_an_interrupted_calibration_continues(calibrated, model, monkeypatch):
    calls, predict = [], OVInferencer.predict

    def once_interrupted(*args, **kwargs):
        calls.append(None)
        if len(calls) == 12:
            raise KeyboardInterrupt
        return predict(*args, **kwargs)

    monkeypatch.setattr(OVInferencer, 'predict', once_interrupted)
    with pytest.raises(KeyboardInterrupt):
        calibrate('empty', ['red', 'blue'], 0.3, 'gate.json', model=model)
    assert calibrate('empty', ['red', 'blue'], 0.3, 'gate.json', model=model) == calibrated
    assert len(calls) == 21


@pytest.mark.parametrize(
    'out, options, message',
    [
        ('empty/00.png', {}, 'could overwrite this input'),
        ('empty', {}, 'the output file is a folder'),
        ('gate.json', dict(frame_gap=0), 'frame gap'),
    ],
)
def test_bad_arguments_fail_before_the_model_loads(model, out, options, message):
    with pytest.raises(ValueError, match=message):
        calibrate('empty', 'red', 0.3, out, model='never loaded', **options)
