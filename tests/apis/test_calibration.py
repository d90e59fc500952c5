import json
import os
import shutil
import sys
from pathlib import Path

import pytest
import torch
from mmdet.registry import MODELS
from PIL import Image

from mmdet_ovext.apis import OVInferencer, calibrate, detect_photos


@MODELS.register_module(force=True)
class BrightnessDetector(MODELS.get('ColorDetector')):
    """Scores a box by the brightest pixel, and halves that for each name ahead of its own."""

    drift = 1.0

    def __init__(self, gain_file=None, note=None, **options):
        super().__init__(**options)
        self.gain = self.drift * (float(Path(gain_file).read_text()) if gain_file else 1)

    def forward(self, inputs, data_samples, mode):
        [sample] = super().forward(inputs, data_samples, mode)
        found = sample.pred_instances
        found.scores = self.gain * inputs.max() / 256 / 2.0**found.labels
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


def command(model, *classes):
    return ['--classes', *classes, '--alarm-rate', '0.3', '--out', 'gate.json', '--model', model]


@pytest.fixture
def calibrated(model):
    """At a rate of 0.3, 20 images allow two alarms: P(X <= 2) = 0.035 and P(X <= 3) = 0.107."""
    return calibrate('empty', ['red', 'blue'], 0.3, 'gate.json', model=model)


def test_the_file_the_pictures_and_the_printout(ovext, capsys, calibrated, model):
    assert ovext('calibrate', 'empty', *command(model, 'red', 'blue')) == 0
    assert json.loads(Path('gate.json').read_bytes()) == calibrated
    assert calibrated['score_thr'] == 0.5665  # just above (128 + 17) / 256
    assert calibrated['images'] == dict(photos=20, frames=0, duplicates=0, alarms=2)
    assert calibrated['fingerprint'] == OVInferencer(model).fingerprint
    assert [x['file_name'] for x in calibrated['highest']] == [
        f'empty/{index}.png' for index in range(19, 11, -1)
    ]
    assert all(Path(entry['picture']).is_file() for entry in calibrated['highest'])
    assert sorted(os.listdir()) == ['empty', 'gate-highest', 'gate.json']
    out = capsys.readouterr().out
    assert 'Threshold 0.5665: with 95% confidence, at most 30%' in out
    assert '  0.574 red: empty/19.png' in out and 'only the best box' not in out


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


def flagged(model, photos='empty', classes=('red', 'blue')):
    results = OVInferencer(model)(photos, classes, calibration='gate.json')
    return [len(result.pred_instances) for result in results]


def test_a_calibration_goes_by_what_the_model_answers(model, color_model, monkeypatch):
    def config(file, **options):
        return color_model(
            **{'model.type': 'BrightnessDetector', 'model.gain_file': file}, **options
        )

    Path('a.txt').write_text('1')
    calibrate('empty', ['red', 'blue'], 0.3, 'gate.json', model=config('a.txt'))
    expected = [0] * 18 + [1] * 2
    assert flagged(config('a.txt', **{'model.note': 'harmless'})) == expected
    assert flagged(config(shutil.copy('a.txt', 'moved.txt'))) == expected
    monkeypatch.setattr(BrightnessDetector, 'drift', 1 + 1e-5)  # as after an upgrade
    assert flagged(config('a.txt')) == expected

    Path('a.txt').write_text('1.01')  # as when a local CLIP is swapped
    with pytest.raises(ValueError, match='the model answers differently'):
        flagged(config('a.txt'))
    resized = config('moved.txt')
    resized.write_text(resized.read_text().replace('400,', '800,', 1))
    with pytest.raises(ValueError, match='resizes pictures differently'):
        flagged(resized)


def test_without_a_box_in_the_test_picture_the_config_must_be_the_same(model, color_model):
    assert calibrate('empty', 'cat', 0.3, 'gate.json', model=model)['reference']['scores'] == []
    assert flagged(model, red(0), 'cat') == [0]
    with pytest.raises(ValueError, match='config was'):
        flagged(color_model(), red(0), 'cat')


def test_a_journal_notices_a_swapped_file(model, color_model, monkeypatch):
    Path('a.txt').write_text('1')
    config = color_model(**{'model.type': 'BrightnessDetector', 'model.gain_file': 'a.txt'})

    def stop(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        detect_photos('empty', 'red', 'out', model=config, on_file=stop)
    Path('a.txt').write_text('0.5')
    with pytest.raises(ValueError, match='unfinished.journal .*files was'):
        detect_photos('empty', 'red', 'out', model=config)


@pytest.mark.parametrize(
    'scores, names', [((0.2, 0.1, 0.25), ['blue']), ((0.9, 0.1, 0.6), ['red', 'blue'])]
)
def test_below_the_models_own_threshold_only_the_best_box_stays(
    model, color_model, patches, scores, names
):
    for index in range(20):  # a plain scene
        Image.new('L', (40, 10), index).save(f'empty/{index:02d}.png')
    config, classes = color_model(scores), ['red', 'green', 'blue']
    assert calibrate('empty', classes, 0.3, 'gate.json', model=config)['score_thr'] == 0
    [result] = OVInferencer(config)(patches, classes, calibration='gate.json')
    assert result.pred_instances.label_names == names
    patches.save('a.png')
    found = detect_photos('a.png', classes, 'out', model=config, calibration='gate.json')
    assert [classes[box['category_id'] - 1] for box in found['annotations']] == names
    opening = f"Boxes above 0.3, or an image's best above 0: {len(names)}."
    assert Path('out/summary.txt').read_text().startswith(opening)


def test_a_closed_pipe_ends_no_run(ovext, model, in_child):
    Path('empty/broken.jpg').touch()  # is named before the files are written

    def piped():
        reader, writer = os.pipe()
        os.close(reader)
        sys.stdout = sys.stderr = open(writer, 'w', buffering=1)  # noqa: SIM115
        assert ovext('calibrate', 'empty', *command(model, 'red', 'blue')) == 1
        sys.stdout.flush()

    assert in_child(piped) == 0
    assert json.loads(Path('gate.json').read_bytes())['score_thr'] == 0.5665


def test_a_mismatch_is_refused_by_name(calibrated, model, color_model, monkeypatch):
    def refused(message, classes=('red', 'blue'), **options):
        with pytest.raises(ValueError, match=f'gate.json does not match: {message}'):
            detect_photos('empty', classes, 'out', calibration='gate.json', **options)

    refused(r"the classes \['blue'\] were calibrated and are missing", 'red', model='never loaded')
    refused(r"the classes \['cat'\] were not", ['red', 'blue', 'cat'], model='never loaded')
    refused('per_class .* was False', per_class=True, model='never loaded')
    refused('the model answers differently', model=color_model())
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
        (dict(format_version=4), 'has format version 4'),
        (dict(format_version=2, reference=dict(scores=[])), "'reference' must be an answer"),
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


def test_copies_and_unreadable_files_do_not_count(model, caplog):
    red(0).save('empty/copy.bmp')
    Path('empty/broken.jpg').write_text('not a photo')
    # 0.138 takes 21 images, and the model is not loaded to find that out.
    with pytest.raises(ValueError, match='at least 21 .* there are 20; 1 more repeat'):
        calibrate('empty', 'red', 0.138, 'gate.json', model='never loaded')
    assert 'not counted: empty/broken.jpg' in caplog.text
    assert os.listdir() == ['empty']

    for _ in range(2):  # and neither do the pictures of an earlier calibration
        record = calibrate('empty', 'red', 0.14, 'empty/gate.json', model=model)
        assert record['images'] == dict(photos=20, frames=0, duplicates=1, alarms=0)
        assert [file['file_name'] for file in record['unreadable']] == ['empty/broken.jpg']


def test_a_video_is_sampled_sparsely(ovext, model, film, capsys):
    path = film('a.mkv', [red(min(index, 100)) for index in range(120)], fps=4)
    with pytest.raises(ValueError, match=r'at least 9 .* are 6; a video gives one every 5 s'):
        calibrate(path, 'red', 0.3, 'gate.json', model='never loaded')
    assert ovext('calibrate', path, *command(model, 'red'), '--frame-gap', '2.5') == 0
    record = json.loads(Path('gate.json').read_bytes())
    assert record['images'] == dict(photos=0, frames=11, duplicates=1, alarms=0)
    assert (record['highest'][0]['frame'], record['score_thr']) == (
        100,
        0.8908,
    )  # just above 228 / 256
    out = capsys.readouterr().out
    assert '0 photos and 11 video frames' in out and 'a.mkv at 0:00:25.0' in out


def test_images_without_boxes_count_as_empty(ovext, model, capsys):
    assert ovext('calibrate', 'empty', *command(model, 'blue')) == 0
    record = json.loads(Path('gate.json').read_bytes())
    assert (record['score_thr'], record['images']['photos'], record['highest']) == (0, 20, [])
    assert "Below the model's own threshold, 0.3, only" in capsys.readouterr().out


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
