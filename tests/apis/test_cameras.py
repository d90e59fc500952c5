"""Calibration on a fixed camera's footage, and the outputs of detect for camera traps."""

import csv
import json
import os
import re
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

from mmdet_ovext.apis import OVInferencer, calibrate, detect_photos, run_detection
from mmdet_ovext.apis.inference.request import make_request
from mmdet_ovext.apis.promise import AlarmMonitor, CameraCheck
from mmdet_ovext.apis.teach.photos import read_labelled
from mmdet_ovext.apis.watch.looking import find_looks
from mmdet_ovext.events import READ_GAP, find_visits
from mmdet_ovext.formats.calibration import read_calibration
from mmdet_ovext.media.footage import Footage

LEFT, RIGHT = (((x, 0), (x + 0.5, 0), (x + 0.5, 1), (x, 1)) for x in (0, 0.5))


def view(seed=0, red=None, blue=None):
    """A grey texture, with a square of each colour at the given x."""
    grey = np.random.default_rng(seed).integers(60, 200, (24, 32), 'u1')
    picture = Image.fromarray(cv2.resize(grey, (128, 96))).convert('RGB')
    for colour, x in dict(red=red, blue=blue).items():
        if x is not None:
            picture.paste(colour, (x, 40, x + 16, 56))
    return picture


def bgr(picture):
    return np.asarray(picture)[..., ::-1]


def save(picture, path, time=None):
    exif = Image.Exif()
    if time:
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = f'2024:05:01 {time}'
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    picture.save(path, exif=exif.tobytes())


@pytest.fixture
def model(color_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return color_model(scores=(0.4, 0.2, 0.8))


@pytest.fixture
def yard(film, model):
    """30 s, in which something red crosses the left half twice."""
    steps = {start + step: 8 + 6 * step for start in (10, 80) for step in range(6)}
    film('yard.mkv', [view(red=steps.get(index)) for index in range(150)], fps=5)
    return 'yard.mkv'


def watched(path, model, calibration):
    inferencer = OVInferencer(model)
    request = inferencer.accept(make_request(calibration=calibration))
    frames = Footage(Path(path), gap=READ_GAP)
    looks = find_looks(frames, inferencer, request, request.calibration.zones)
    return find_visits(looks, request.score_thr)


def test_too_little_footage_says_what_it_can_promise(ovext, model, yard, capsys):
    shutil.copy(yard, 'copy.mkv')
    view().save('a.png')
    options = ['--classes', 'red', '--out', 'a.json', '--alarms-per-day']
    assert ovext('calibrate', yard, 'copy.mkv', 'a.png', *options, '10', '--model', 'none') == 2
    error = capsys.readouterr().err
    assert 'needs at least 3 days of empty video, and these files hold 29.8 s' in error
    assert 'add 3 days, or allow 87000 a day' in error and 'copies of a video: 1' in error
    assert ovext('calibrate', yard, 'copy.mkv', *options, '87000', '--model', model) == 0
    record = json.loads(Path('a.json').read_bytes())
    assert record['footage'] == dict(videos=1, seconds=30, alarms=0, duplicates=1)
    assert 0.4 < record['score_thr'] < 0.425 and watched(yard, model, 'a.json') == []
    assert [int(entry['seconds']) for entry in record['highest']] == [2, 16]
    out = capsys.readouterr().out
    assert 'at most 87,000 false visits a day' in out and 'shorter than a day' in out


def test_watching_and_detect_give_the_visits_that_were_counted(model, yard):
    record = calibrate(yard, 'red', out_file='a.json', alarms_per_day=5e4, burst=1, model=model)
    assert (record['score_thr'], record['footage']['alarms']) == (0.15, 2)
    found = detect_photos(yard, None, 'out', calibration='a.json', model=model, draw=False)
    visits = [(visit.start, visit.end) for visit in watched(yard, model, 'a.json')]
    assert [(x['start'], x['end']) for x in found['info']['visits']] == visits
    assert [start for start, _ in visits] == [2, 16]
    assert found['info']['settings']['alarms_per_day'] == 5e4


def test_footage_too_short_for_its_bursts_gets_a_margin_and_says_so(ovext, model, yard, capsys):
    options = ['--classes', 'red', '--out', 'a.json', '--model', model, '--burst', '1']
    assert ovext('calibrate', yard, *options, '--alarms-per-day', '9000') == 0
    assert 0.7 < read_calibration('a.json').score_thr < 0.75  # four times the odds of 0.4
    assert 'it supports 11000 a day, and this rate needs 6.67 s more' in capsys.readouterr().out


def test_short_files_count_in_full(model, film):
    """Frames are read 0.16 s apart, so the last three of each file are never looked at."""
    for seed in range(3):
        film(f'in/{seed}.mkv', [view(seed)] * 24, fps=25)
    record = calibrate('in', 'red', None, 'a.json', alarms_per_day=9e4, burst=1, model=model)
    assert record['footage']['seconds'] == 2.88


def test_under_a_low_threshold_for_images_only_the_best_weak_box_starts_a_visit(color_model, film):
    model = color_model(scores=(0.1, 0.2, 0.05))
    folder = film('yard.mkv', [view()] * 5 + [view(red=8, blue=90)] * 5, fps=5).parent
    for index in range(9):
        save(view(index), folder / f'in/{index}.png')
    names, file = ['red', 'blue'], folder / 'a.json'
    assert calibrate(folder / 'in', names, 0.3, file, model=model)['score_thr'] < 0.01
    assert [visit.best.label for visit in watched(folder / 'yard.mkv', model, file)] == [0]


def test_a_calibration_holds_for_its_zone(model, yard):
    record = calibrate(yard, 'red', None, 'a.json', alarms_per_day=1e5, zones=[RIGHT], model=model)
    assert (record['score_thr'], record['highest']) == (0.15, [])
    saved = read_calibration('a.json')
    assert saved.checked_zones(()) == (RIGHT,) and saved.checked_zones((RIGHT[::-1],))
    with pytest.raises(ValueError, match='the zone was 0.5,0 1,0 1,1 0.5,1 and is now 0,0 '):
        saved.checked_zones((LEFT,))


def test_an_interrupted_daily_calibration_continues(model, yard, monkeypatch):
    calls, predict = [], OVInferencer.predict

    def run():
        return calibrate(yard, 'red', None, 'a.json', alarms_per_day=1e5, model=model)

    def counted(*args):
        calls.append(None)
        if len(calls) == stop:
            raise KeyboardInterrupt
        return predict(*args)

    monkeypatch.setattr(OVInferencer, 'predict', counted)
    stop = 0
    expected, whole = run(), len(calls)
    stop = whole + 5
    with pytest.raises(KeyboardInterrupt):
        run()
    assert run() == expected and len(calls) == 2 * whole + 1 < 50


@pytest.mark.parametrize(
    'options, message',
    [
        (dict(), 'either alarm_rate or alarms_per_day'),
        (dict(alarm_rate=0.1, alarms_per_day=1), 'either alarm_rate or alarms_per_day'),
        (dict(alarm_rate=0.1, zones=[LEFT]), 'go with --alarms-per-day'),
        (dict(alarms_per_day=1, frame_gap=1), 'goes with --alarm-rate'),
        (dict(alarms_per_day=float('nan')), 'a number above 0'),
        (dict(alarms_per_day=1, burst=0), '1 or more'),
    ],
)
def test_bad_rates(options, message):
    with pytest.raises(ValueError, match=message):
        calibrate([], 'red', out_file='a.json', model='never loaded', **options)


def test_frames_of_a_still_scene_and_photos_of_a_burst_count_once(model, film):
    film('still.mkv', [view(red=x) for x in range(60)], fps=1)
    with pytest.raises(ValueError, match='there are 1; 11 more show the same still scene'):
        calibrate('still.mkv', 'red', 0.3, 'a.json', model='never loaded')
    for index in range(9):
        save(view(red=index), f'untimed/{index}.png')
    with pytest.raises(ValueError, match='there are 1; .*photos without an EXIF capture time'):
        calibrate('untimed', 'red', 0.3, 'a.json', model='never loaded')
    for index in range(18):
        save(view(index), f'in/{index:02d}.png', f'{10 + index // 2}:00:0{index % 2}')
    with pytest.raises(ValueError, match='there are 9; .*add 5 more, or allow a rate of 0.29'):
        calibrate('in', 'red', 0.2, 'a.json', model='never loaded')
    record = calibrate('in', 'red', 0.29, 'a.json', model=model)
    assert (record['scenes'], record['burst'], record['score_thr']) == (9, 2, 0)


def test_another_camera_and_too_many_visits_are_noticed(model, yard):
    calibrate(yard, 'red', None, 'a.json', alarms_per_day=1e5, model=model)
    for seed in (0, 1):
        save(view(seed).point(lambda x: x // 3), f'{seed}.png')
        lines = run_detection(f'{seed}.png', None, 'out', calibration='a.json', model=model).lines()
        assert ('1 of 1 images are unlike the footage of a.json' in list(lines)[-1]) == seed

    saved, own, other = read_calibration('a.json'), bgr(view(red=50)), bgr(view(1))
    check, frames = CameraCheck(saved), [other] * 5 + [own] + [other] * 59 + [own] + [other] * 70
    assert [time for time, frame in enumerate(frames) if check.see(frame, time)] == [2, 125]
    assert not any(CameraCheck(None).see(other, time) for time in range(5))

    Path('b.json').write_text(Path('a.json').read_text().replace('100000.0', '24'))
    for gap, expected in [(3600, []), (1800, []), (600, [1, 2, 3])]:
        monitor = AlarmMonitor(read_calibration('b.json'))
        notes = [(time, monitor.add(time)) for time in range(gap, 3 * 86400, gap)]
        assert [time // 86400 + 1 for time, note in notes if note] == expected
    assert re.match('144 visits in 24 hours, where b.json', [x for _, x in notes if x][-1])


def test_megadetectors_format_with_times_and_bursts(ovext, model, film):
    save(view(red=8, blue=64), 'trap/a/1.png', '12:00:00')
    save(view(red=32), 'trap/a/2.png', '12:00:01')
    save(view(), 'trap/a/3.png', '14:00:00')
    film('trap/b/4.mkv', [view(), view(), view(blue=0)])
    for name in ('5.jpg', '6.mp4'):
        Path('trap/b', name).write_text('broken')
    options = ['--classes', 'red', 'animal', 'blue', '--model', model, '--frame-stride', '2']
    for _ in range(2):  # it replaces its own files
        assert ovext('detect', 'trap', *options, '--format', 'megadetector', '--out', 'out') == 1

    found = json.loads(Path('out/megadetector.json').read_bytes())
    assert found['info']['format_version'] == '1.6'
    assert found['detection_categories'] == {'1': 'animal', '2': 'red', '3': 'blue'}
    first, _, empty, video, photo_failed, video_failed = found['images']
    assert (first['file'], first['datetime']) == ('a/1.png', '2024:05:01 12:00:00')
    assert [(x['category'], x['conf']) for x in first['detections']] == [('3', 0.8), ('2', 0.4)]
    assert first['detections'][0]['bbox'] == pytest.approx([1 / 2, 5 / 12, 1 / 8, 1 / 6], abs=0.005)
    assert empty['detections'] == [] and 'failure' not in empty
    assert (video['frame_rate'], video['frames_processed']) == (10, [0, 2])
    assert [x['frame_number'] for x in video['detections']] == [2]
    assert photo_failed['detections'] is None and 'not a photo' in photo_failed['failure']
    assert (video_failed['frame_rate'], video_failed['frames_processed']) == (-1, [])

    images = json.loads(Path('out/detections.json').read_bytes())['images']
    assert [image.get('burst') for image in images] == [1, 1, 2, None, None]
    with open('out/detections.csv', encoding='utf-8-sig') as file:
        times = [row['date_captured'][11:] for row in csv.DictReader(file)]
    assert times == ['12:00:00', '12:00:00', '12:00:01', '']
    summary = Path('out/summary.txt').read_text()
    assert 'Bursts: 1 with boxes, 1 without.' in summary
    assert (
        'Burst 1, 2024-05-01 12:00:00, trap/a/1.png to 2.png, 2 photos: blue 0.80, red 0.40\n'
        'Burst 2, 2024-05-01 14:00:00, trap/a/3.png: nothing\n'
    ) in summary

    Path('out/megadetector.json').write_text('{"info": {"format_version": "1.6"}}')
    assert ovext('detect', 'trap', *options, '--format', 'megadetector', '--out', 'out') == 2


@pytest.mark.parametrize('save_frames', [False, True])
def test_results_of_videos_load_in_supervision(model, film, save_frames):
    sv = pytest.importorskip('supervision')
    film('in/a.mkv', [view(), view(red=8), view(red=40)])
    save(view(red=80), 'in/b.png')
    detect_photos('in', 'red', 'out', model=model, save_frames=save_frames)
    dataset = sv.DetectionDataset.from_coco('.', 'out/detections.json')
    assert [len(found) for found in dataset.annotations.values()] == [0, 1, 1, 1]
    assert os.path.exists('out/frames') == save_frames
    if save_frames:
        assert np.abs(dataset[1][1].astype(int) - bgr(view(red=8))).mean() < 2  # no box is drawn
        photos, counts = read_labelled('out/detections.json', '.', None)
        assert counts == dict(red=3) and [x.read().shape for x in photos] == [(96, 128, 3)] * 4
        detect_photos('in', 'red', 'out', model=model, save_frames=True, frame_stride=2)
        names = sorted(path.name for path in Path('out/frames').glob('*.jpg'))
        assert names == ['00001_a_0.jpg', '00002_a_2.jpg']
