"""`ovext watch` on files, and what it does when its outputs fail."""

import errno
import json
import os
import resource
import signal
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mmdet_ovext import OVInferencer
from mmdet_ovext.apis.watch.command import watch
from mmdet_ovext.media.video import read_video
from mmdet_ovext.storage import capped

RED = ['--classes', 'red']


def scene(x=None, size=(160, 96), side=24, y=40):
    """A grey picture, with a red square whose left edge is at ``x``."""
    picture = Image.new('RGB', size, (90, 90, 90))
    if x is not None:
        picture.paste((255, 0, 0), (x, y, x + side, y + side))
    return picture


@pytest.fixture
def gate(film):
    """At 5 frames a second, a square crosses from 2 s to 4 s, and another stays from 12 s on."""
    places = [None] * 10 + list(range(10, 110, 10)) + [None] * 40 + [120] * 10
    return film('gate.mkv', [scene(x) for x in places], fps=5)


def logged(folder='out'):
    return [json.loads(line) for line in Path(folder, 'events.jsonl').read_text().splitlines()]


def printed(text):
    return [json.loads(line) for line in text.splitlines()]


def brief(events):
    return [(event['event'], event.get('id'), event['seconds']) for event in events]


def test_a_file_gives_each_visit_once_with_its_pictures_and_the_same_every_time(
    ovext, color_model, gate, capsys
):
    command = ['watch', gate, *RED, '--model', color_model(), '--out', 'out']
    assert ovext(*command) == 0
    output = capsys.readouterr()
    events = printed(output.out)
    assert brief(events) == [('start', 1, 2), ('end', 1, 4), ('start', 2, 12), ('end', 2, 13.8)]
    start, end = events[:2]
    assert (start['source'], start['class'], start['score']) == (str(gate), 'red', 0.9)
    assert start['box'] == pytest.approx([10, 40, 34, 64], abs=0.5)
    assert end['duration'] == 2 and 'time' not in end
    clean, drawn = (np.asarray(Image.open(end[key]), int) for key in ('clean_picture', 'picture'))
    assert np.abs(clean - np.asarray(scene(10))).mean() < 2
    assert (drawn[..., 1] > drawn[..., 0] + 80).any()  # the green outline
    reds = [(frame.image[..., 2] > 200).any() for frame in read_video(end['clip'])]
    assert reds == [False] * 10 + [True] * 10 + [False] * 6
    assert logged() == events and 'Visits: 2' in output.err

    assert ovext(*command) == 0
    assert printed(capsys.readouterr().out) == events
    assert logged() == events * 2
    assert len(list(Path('out/visits').glob('[!.]*'))) == 6


def test_the_end_has_the_best_frame(color_model, gate, tmp_path, monkeypatch):
    predict = OVInferencer.predict

    def best_in_the_middle(self, frame, *args):
        sample = predict(self, frame, *args)
        sample.pred_instances.scores -= 0.1 * abs(frame.seconds - 2.8) % 0.5
        return sample

    monkeypatch.setattr(OVInferencer, 'predict', best_in_the_middle)
    start, end, *_ = watch(gate, ['red'], tmp_path / 'out', model=color_model())
    assert (start['score'], end['score'], round(end['box'][0])) == (0.82, 0.9, 50)
    assert np.abs(np.asarray(Image.open(end['clean_picture']), int) - scene(50)).mean() < 2


def test_zones_and_several_files(ovext, color_model, gate, capsys):
    broken = gate.with_name('broken.mp4')
    broken.write_bytes(b'no video')
    zone = ['--zone', '0.8,0', '1,0', '1,1', '0.8,1']
    assert ovext('watch', broken, gate, *RED, *zone, '--model', color_model()) == 1
    events = printed(capsys.readouterr().out)
    assert brief(events) == [('unreadable', None, 0), ('start', 1, 12), ('end', 1, 13.8)]


def test_a_calibration_gives_the_zone_and_notices_another_camera_and_many_alarms(
    ovext, color_model, film, capsys
):
    model, zone = color_model(), ['--zone', '0,0', '0.5,0', '0.5,1', '0,1']
    noise = np.random.default_rng(0).integers(60, 120, (2, 6, 10, 1), np.uint8).repeat(3, axis=3)
    own, other = (Image.fromarray(x).resize((160, 96)) for x in noise)
    empty = film('empty.mkv', [own] * 150, fps=0.1)
    options = ['--alarms-per-day', '200', '--burst', '1', '--model', model, '--out', 'gate.json']
    assert ovext('calibrate', empty, *RED, *zone, *options) == 0
    frames = [other.copy() for _ in range(80)]
    for second in range(5, 80, 10):
        frames[second].paste((255, 0, 0), (120, 40, 144, 64))  # outside the zone
        frames[second + 1].paste((255, 0, 0), (20, 40, 44, 64))
    command = ['watch', film('other.mkv', frames, fps=1), '--calibration', 'gate.json']
    capsys.readouterr()
    assert ovext(*command, '--model', model) == 0
    kinds = Counter(event['event'] for event in printed(capsys.readouterr().out))
    assert kinds == dict(unfamiliar=1, frequent=1, start=8, end=8)
    assert ovext(*command, '--model', model, '--zone', '0,0', '1,0', '1,1') == 2
    assert 'the zone was' in capsys.readouterr().err


def test_motion_picks_the_tiles(color_model, film, tmp_path, monkeypatch):
    places = [None] * 40 + [20, 22, 24, 26, 28]
    video = film('wide.mkv', [scene(x, (320, 240), 10, 20) for x in places], fps=3)
    predict, shown = OVInferencer.predict, {}

    def spy(self, frame, request, windows):
        shown[frame.index] = windows
        return predict(self, frame, request, windows)

    monkeypatch.setattr(OVInferencer, 'predict', spy)
    start, _ = watch(video, ['red'], tmp_path / 'out', model=color_model(), min_object=6)
    assert start['box'] == pytest.approx([20, 20, 30, 30], abs=0.5)
    assert len({tile for index in range(40) for tile in shown.get(index, ())}) > 5
    for index in range(40, 45):
        whole, (x1, y1, x2, y2) = shown[index]
        assert whole == (0, 0, 320, 240) and x1 <= places[index] < x2 < 320 and y1 <= 20 < y2


def test_a_reader_that_leaves_stops_the_run_and_loses_nothing(
    ovext, color_model, gate, monkeypatch, capsys
):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, 'w') as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, 'stdout', pipe)
        assert ovext('watch', gate, *RED, '--model', color_model(), '--out', 'out') == 2
    assert 'stdout was closed' in capsys.readouterr().err
    assert brief(logged()) == [('start', 1, 2), ('end', 1, 2)]


@pytest.mark.parametrize(('number', 'status'), [(signal.SIGINT, 130), (signal.SIGTERM, 0)])
def test_a_signal_ends_open_visits(ovext, color_model, gate, monkeypatch, capsys, number, status):
    predict = OVInferencer.predict

    def interrupt(self, frame, *args):
        if frame.seconds == 2.8:
            signal.raise_signal(number)
        return predict(self, frame, *args)

    monkeypatch.setattr(OVInferencer, 'predict', interrupt)
    assert ovext('watch', gate, *RED, '--model', color_model(), '--out', 'out') == status
    output = capsys.readouterr()
    assert brief(printed(output.out)) == [('start', 1, 2), ('end', 1, 2.8)]
    assert logged() == printed(output.out) and 'Stopped' in output.err


def test_an_error_in_the_model_still_gives_the_ends(color_model, gate, tmp_path, monkeypatch):
    events = watch(gate, ['red'], tmp_path / 'out', model=color_model())
    assert next(events)['event'] == 'start'
    monkeypatch.setattr(OVInferencer, 'predict', lambda *_: 1 / 0)
    assert next(events)['event'] == 'end'
    with pytest.raises(ZeroDivisionError):
        next(events)


def test_a_full_disk_drops_pictures_first_and_prints_no_event_that_it_lacks(
    ovext, color_model, gate, capsys
):
    model, limits = color_model(), resource.getrlimit(resource.RLIMIT_FSIZE)
    room = 3 * len(str(gate)) + 650  # for three events
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        status = ovext('watch', gate, *RED, '--model', model, '--out', 'out')
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    output = capsys.readouterr()
    assert status == 2 and logged() == printed(output.out)
    assert [(event['id'], event['picture']) for event in logged()] == [
        (1, None),
        (1, None),
        (2, None),
    ]
    assert output.err.count('go on without their pictures') == 1
    assert f'events.jsonl: cannot be written: {os.strerror(errno.EFBIG)}' in output.err
    assert 'Not recorded: end' in output.err


def test_the_cap_removes_our_oldest_files_and_none_of_the_users(tmp_path, monkeypatch):
    monkeypatch.setattr(capped, 'COMPACT_AFTER', 3)
    folder = capped.CappedFolder(tmp_path / '.ledger', r'\d+\.jpg')
    for number in range(3):
        folder.add(f'{number}.jpg', bytes(10_000), 45_000)
    (tmp_path / '1.jpg').write_bytes(b'edited')
    (tmp_path / '99.jpg').write_bytes(b'of the user')
    folder = capped.CappedFolder(tmp_path / '.ledger', r'\d+\.jpg')  # the next run
    for number in (1, *range(3, 12)):
        folder.add(f'{number}.jpg', bytes(10_000), 45_000)
    assert sorted(int(path.stem) for path in tmp_path.glob('*.jpg')) == [1, 8, 9, 10, 11, 99]
    assert (tmp_path / '1.jpg').read_bytes() == b'edited'
    assert len((tmp_path / '.ledger').read_text().split()) < 8


def test_the_log_mends_a_torn_line_and_keeps_one_older_file(tmp_path):
    log = capped.LineLog(tmp_path / 'new', tmp_path / 'old', limit=12)
    log.path.write_text('one\ntw')
    for line in ('3', 'four', 'five'):
        log.append(line)
    assert (log.older.read_text(), log.path.read_text()) == ('one\ntw\n3\n', 'four\nfive\n')


def test_the_output_folder_is_guarded(color_model, gate, tmp_path):
    model, out = color_model(), tmp_path / 'out'
    next(first := watch(gate, ['red'], out, model=model))
    with pytest.raises(ValueError, match='in use by another'):
        next(watch(gate, ['red'], out, model=model))
    first.close()
    (out / 'events.jsonl').write_text('{"mine": 1}\n')
    with pytest.raises(ValueError, match='does not look like an output'):
        watch(gate, ['red'], out, model=model)
    with pytest.raises(ValueError, match='1 megabyte or more'):
        watch(gate, ['red'], tmp_path / 'other', max_disk=0, model=model)
