"""A camera for benchmarks and tests: H.264 scenes, and a real RTSP server on loopback."""

import argparse
import json
import os
import socket
import subprocess
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np

FPS = 25
USER, PASSWORD = 'viewer', 'hunter2'
# Frames of CDnet's pedestrian clip, which has 30 a second. One person crosses in 829 to 1050.
SCENES = dict(empty=range(0, 300), visit=range(799, 1099))
SCENE_SECONDS, ENTRY, OCCUPIED = 10, 1.0, 7.4


def add_scene_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that say what the camera shows, and to which model."""
    shared = Path(os.environ.get('OVEXT_SHARED', '../shared'))
    parser.add_argument('--clip', type=Path, default=shared / 'data/fixed_camera/pedestrian.mp4')
    parser.add_argument('--size', type=int, nargs=2, default=(1920, 1080))
    parser.add_argument('--model', default='owlvit-b32')


def make_scenes(clip: Path, size: tuple[int, int], folder: Path) -> dict[str, Path]:
    """Write ten empty seconds and ten with a visit, enlarged, and with fresh sensor noise."""
    with av.open(str(clip)) as container:
        frames = list(container.decode(video=0))
    noise = np.random.default_rng(0).integers(0, 7, (size[1] + 97, size[0], 3), np.uint8)
    for name, numbers in SCENES.items():
        picked = (frames[numbers[i * 30 // FPS]] for i in range(SCENE_SECONDS * FPS))
        images = (cv2.resize(frame.to_ndarray(format='bgr24'), size) for frame in picked)
        noisy = (cv2.add(x, noise[i * 37 % 97 :][: size[1]]) for i, x in enumerate(images))
        encode(folder / f'{name}.mp4', noisy, size)
    return {name: folder / f'{name}.mp4' for name in SCENES}


def encode(path: Path, images: Iterable[np.ndarray], size: tuple[int, int]) -> None:
    """Write H.264 as cameras send it: 4 Mbit/s at 1080p, a keyframe every 2 s, no B-frames."""
    options = dict(preset='superfast', bf='0', g=str(2 * FPS), b=str(2 * size[0] * size[1]))
    with av.open(str(path), 'w') as container:
        stream = container.add_stream('libx264', FPS, options=options)
        assert isinstance(stream, av.VideoStream)
        stream.codec_context.width, stream.codec_context.height = size
        for image in images:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, format='bgr24')))
        container.mux(stream.encode(None))


class Splicer:
    """Sends scenes one after another to a file or server, without encoding them again."""

    def __init__(self, target: str, template: Path, format: str | None = None) -> None:
        options = {'rtsp_transport': 'tcp'} if format == 'rtsp' else {}
        self._output = av.open(target, 'w', format, container_options=options)
        with av.open(str(template)) as source:
            self._stream = self._output.add_stream_from_template(source.streams.video[0])
        self._count = 0

    def send(self, scene: Path) -> Iterator[int]:
        """Send a scene, and yield the number of each frame before it goes."""
        with av.open(str(scene)) as source:
            for number, packet in enumerate(x for x in source.demux(video=0) if x.size):
                yield number
                packet.stream, packet.time_base = self._stream, Fraction(1, FPS)
                packet.pts, packet.dts, packet.duration = self._count, self._count, 1
                self._output.mux(packet)
                self._count += 1

    def close(self) -> None:
        with suppress(av.FFmpegError):  # the server may be gone
            self._output.close()


class RtspCamera:
    """MediaMTX, which must be on PATH, with one stream behind a password."""

    def __init__(self, folder: Path, port: int, template: Path) -> None:
        self.url = f'rtsp://{USER}:{PASSWORD}@127.0.0.1:{port}/gate'
        self._config, self._port, self._template = folder / 'mediamtx.yml', port, template
        user = {'user': USER, 'pass': PASSWORD}
        settings = dict(
            dict.fromkeys(('rtmp', 'hls', 'webrtc', 'srt'), False),
            logLevel='error',
            rtspAddress=f'127.0.0.1:{port}',
            rtspTransports=['tcp'],
            authInternalUsers=[
                dict(user, permissions=[{'action': x} for x in ('publish', 'read')])
            ],
            paths=dict(gate={}),
        )
        self._config.write_text(json.dumps(settings))

    def start(self) -> None:
        """Start the server, and connect to it as the camera."""
        self._server = subprocess.Popen(['mediamtx', self._config], cwd=self._config.parent)
        while self._server.poll() is None:
            with suppress(OSError), socket.create_connection(('127.0.0.1', self._port)):
                break
            time.sleep(0.05)
        self._splicer, self._due = Splicer(self.url, self._template, 'rtsp'), time.monotonic()

    def play(self, scene: Path) -> Iterator[int]:
        """Send a scene in real time, and yield the number of each frame as it goes."""
        for number in self._splicer.send(scene):
            self._due += 1 / FPS
            time.sleep(max(0, self._due - time.monotonic()))
            yield number

    def kill(self) -> None:
        """Kill the server, with no word to its clients."""
        self._server.kill()
        self._server.wait()
        self._splicer.close()
