"""Watching servers on loopback. Each test moves on when an event comes, not after a set time."""

import base64
import io
import json
import runpy
import shutil
import threading
import time
from collections import deque
from contextlib import suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

from mmdet_ovext.apis.watch import command
from mmdet_ovext.media import live
from mmdet_ovext.media.addresses import parse_address

CAMERA = runpy.run_path(Path(__file__).parents[2] / 'benchmarks/camera.py')
SECRET = CAMERA['PASSWORD']


def scene(x=None, scale=1):
    image = np.full((96 * scale, 160 * scale, 3), 90, np.uint8)
    if x is not None:
        image[40 * scale : 64 * scale, x * scale : (x + 24) * scale] = 0, 0, 255
    return image


PAGES = {'/': b'<html>Log in</html>', '/snapshot': cv2.imencode('.jpg', scene())[1].tobytes()}


class MjpegCamera(BaseHTTPRequestHandler):
    """Sends ``server.image`` behind a password. ``server.mode`` can make it hang up or stall."""

    def do_GET(self):
        login = 'Basic ' + base64.b64encode(f'viewer:{SECRET}'.encode()).decode()
        allowed, server = self.headers['Authorization'] == login, self.server
        found = self.path.startswith('/gate') and server.mode != 'down'
        self.send_response(401 if not allowed else 200 if found or self.path in PAGES else 404)
        self.send_header('WWW-Authenticate', 'Basic realm="camera"')
        if allowed and self.path in PAGES:
            self.send_header('Content-Length', len(PAGES[self.path]))
        if found:
            self.send_header('Content-Type', 'multipart/x-mixed-replace; boundary=frame')
        self.end_headers()
        with suppress(OSError):
            self.wfile.write(PAGES.get(self.path, b'') * allowed)
            while allowed and found and server.mode != 'down':
                if server.mode == 'up':
                    jpeg = cv2.imencode('.jpg', server.image)[1].tobytes()
                    head = f'--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}'
                    self.wfile.write(f'{head}\r\n\r\n'.encode() + jpeg + b'\r\n')
                time.sleep(0.04)

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(('127.0.0.1', 0), MjpegCamera) as server:
        server.image, server.mode = scene(), 'up'
        server.url = f'http://viewer:{SECRET}@127.0.0.1:{server.server_port}'
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.mode = 'down'
        server.shutdown()


@pytest.fixture
def watching(color_model, tmp_path, capfd, caplog):
    """Start to watch for red. Afterwards, check that nothing shows the password."""
    runs, stop = [], threading.Event()
    timer = threading.Timer(120, stop.set)  # so that a missing event fails the test
    timer.start()

    def start(*sources):
        runs.append(
            command.watch(sources, ['red'], tmp_path / 'out', model=color_model(), stop=stop)
        )
        return runs[-1]

    yield start
    timer.cancel()
    for run in runs:
        run.close()
    files = [f'{x}{x.is_file() and x.read_bytes()}' for x in (tmp_path / 'out').rglob('*')]
    records = [record.getMessage() for record in caplog.get_records('call')]
    assert SECRET not in ''.join([*capfd.readouterr(), *records, *files])


def until(events, kind):
    return next(event for event in events if event['event'] == kind)


def test_a_stream_that_changes_size_drops_and_comes_back(server, watching):
    server.image = scene(20)
    events = watching(f'{server.url}/gate?channel=1&password={SECRET}')
    start = next(events)
    assert start['source'] == f'http://127.0.0.1:{server.server_port}/gate?channel=1&password=***'
    assert start['event'] == 'start' and start['time'] and Path(start['picture']).exists()
    server.image = scene(20, scale=2)
    assert next(events)['message'] == 'frames were 160 x 96, and are now 320 x 192'
    server.mode = 'down'
    end, lost = next(events), next(events)
    assert (end['event'], end['id'], lost['event']) == ('end', 1, 'lost')
    assert Path(end['clip']).exists()
    server.image, server.mode = scene(110), 'up'
    assert next(events)['event'] == 'back'
    start = next(events)
    assert (start['id'], start['box']) == (2, pytest.approx([110, 40, 134, 64], abs=2))


def test_a_frozen_picture_and_a_stalled_connection_are_reported(server, watching, monkeypatch):
    monkeypatch.setattr(live, 'FROZEN', 0.5)
    monkeypatch.setattr(live, 'TIMEOUT', 3)
    events = watching(f'{server.url}/gate')
    assert 'has not changed' in until(events, 'frozen')['message']
    monkeypatch.setattr(live, 'FROZEN', 1000)
    server.image = scene() + 30
    until(events, 'back')
    server.mode = 'stalled'
    assert until(events, 'frozen')['message'] == 'no frame for 3 s'
    server.mode = 'up'
    until(events, 'back')


@pytest.mark.parametrize('name', ['gate.mkv', 'gate.m3u8'])
def test_a_recording_on_a_server_plays_once(name, tmp_path, watching):
    CAMERA['encode'](tmp_path / name, [scene(20)] * 25, (160, 96))
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(('127.0.0.1', 0), handler) as files:
        threading.Thread(target=files.serve_forever, daemon=True).start()
        events = list(watching(f'http://127.0.0.1:{files.server_port}/{name}'))
        files.shutdown()
    assert [event['event'] for event in events] == ['start', 'end']


def test_a_live_mp4_stream_that_drops_is_lost_and_not_finished(watching):
    movie = io.BytesIO()
    with av.open(movie, 'w', 'mp4', options=dict(movflags='empty_moov+frag_every_frame')) as file:
        stream = file.add_stream('libx264', 25, width=160, height=96, options=dict(bf='0'))
        for _ in range(200):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(scene(), format='bgr24')))
        file.mux(stream.encode(None))

    class Restreamer(MjpegCamera):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            with suppress(OSError):
                self.wfile.write(movie.getvalue())

    with ThreadingHTTPServer(('127.0.0.1', 0), Restreamer) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        events = watching(f'http://127.0.0.1:{server.server_port}/stream.mp4')
        kinds = [next(events, {}).get('event') for _ in range(2)]
        server.shutdown()
    assert kinds == ['lost', 'back']


def test_a_dead_source_does_not_stop_the_others(server, port, watching, monkeypatch):
    monkeypatch.setattr(command, 'GIVE_UP', 0)
    server.image = scene(20)
    escaped = server.url.replace(SECRET, f'%{ord(SECRET[0]):x}{SECRET[1:]}') + '/gate'
    events = watching(f'rtsp://viewer:{SECRET}@127.0.0.1:{port}/gate', escaped)
    seen = {event['event']: event['source'] for event in (next(events), next(events))}
    assert seen == dict(
        lost=f'rtsp://127.0.0.1:{port}/gate', start=f'http://127.0.0.1:{server.server_port}/gate'
    )


@pytest.mark.parametrize(
    ('url', 'cause'),
    [
        ('{url}/wrong', '404 Not Found'),
        ('{url}/', 'not a video stream'),
        ('{url}/snapshot', 'a single picture'),
        (f'http://nobody:{SECRET}@127.0.0.1:{{own}}/gate', 'check the user name and password'),
        (f'rtsp://viewer:{SECRET}@127.0.0.1:{{port}}/gate', 'Connection refused'),
    ],
)
def test_a_wrong_url_is_an_error_without_the_password(
    ovext, color_model, server, port, url, cause, monkeypatch, capfd
):
    monkeypatch.setattr(command, 'GIVE_UP', 0)
    url = url.format(url=server.url, own=server.server_port, port=port)
    assert ovext('watch', url, '--classes', 'red', '--model', color_model()) == 2
    out, err = capfd.readouterr()
    assert json.loads(out)['event'] == 'lost'
    assert cause in err.splitlines()[-1] and SECRET not in out + err


@pytest.mark.parametrize(
    'arguments',
    [
        'watch rtsp://me:{0}/x@127.0.0.1:{1}/gate',
        'watch rtsp://me:x#{0}@127.0.0.1:{1}/gate',
        'watch rtsp://me:{0}',
        'watch rtps://me:{0}@127.0.0.1:{1}/gate',
        'watch me:{0}@127.0.0.1:{1}/gate',
        'watch 127.0.0.1:{1}/user=me_password={0}_channel=1',
        'watch http://127.0.0.1:{1}/gate?pwd=x@{0}',
        'watch . --classes red rtsp://me:{0}@127.0.0.1:{1}/gate',
        'watch . --out x rtsp://me:{0}@127.0.0.1:{1}/gate',
        'watch . --min-object rtsp://127.0.0.1:{1}/gate?pwd={0}',
        'detect rtsp://me:{0}@127.0.0.1:{1}/gate',
        'detect http://127.0.0.1:{1}/gate?pwd={0}',
        'calibrate rtsp://127.0.0.1:{1}/user=me_password={0} --alarms-per-day 9 --out a.json',
    ],
)
def test_mistyped_commands_do_not_show_the_password(ovext, arguments, port, capsys):
    try:
        status = ovext(*arguments.format(SECRET, port).split(), '--classes', 'red')
    except SystemExit as exit:
        status = exit.code
    assert status == 2 and SECRET not in ''.join(capsys.readouterr())


def test_addresses():
    address = parse_address(f'RTSP://me:a@{SECRET}@[::1]:554/user=me_password={SECRET}&x_channel=1')
    assert address.name == 'rtsp://[::1]:554/user=me_password=***' and SECRET not in repr(address)
    assert address.target.startswith(f'rtsp://me:a@{SECRET}@')
    for key in ('streamid=', 'jwt=', 'password1='):
        assert parse_address(f'srt://[::1]:9?{key}me:{SECRET}').name == f'srt://[::1]:9?{key}***'
    assert parse_address(__file__) is None
    assert parse_address(0).format and parse_address(0) == parse_address('0')


def test_a_decoder_that_falls_behind_skips_to_the_next_keyframe():
    packets = live._Packets()
    packets.decoding = 0
    for seconds, key in [(0.5, True), (1.5, False), (2, True), (2.1, False)]:
        packets.put(seconds, type('Packet', (), dict(is_keyframe=key)))
        assert packets.queue.qsize() == 2 - key


@pytest.mark.skipif(not shutil.which('mediamtx'), reason='needs the RTSP server MediaMTX on PATH')
def test_a_real_rtsp_server_is_killed_and_restarted(port, tmp_path, watching, monkeypatch):
    monkeypatch.setattr(command, 'GIVE_UP', 300)
    for x in (20, 110):
        CAMERA['encode'](tmp_path / f'{x}.mp4', [scene(x)] * 10, (160, 96))
    camera = CAMERA['RtspCamera'](tmp_path, port, tmp_path / '20.mp4')
    events = watching(camera.url)

    def play(x, done):
        while not done.is_set():
            deque(camera.play(tmp_path / f'{x}.mp4'), 0)

    for number, x in enumerate((20, 110), 1):
        camera.start()
        player = threading.Thread(target=play, args=(x, done := threading.Event()))
        player.start()
        try:
            start = until(events, 'start')
        finally:
            done.set()
            player.join()
            camera.kill()
        assert (start['id'], start['box']) == (number, pytest.approx([x, 40, x + 24, 64], abs=2))
        assert [next(events)['event'], next(events)['event']] == ['end', 'lost']
