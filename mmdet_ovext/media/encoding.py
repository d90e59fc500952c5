"""Encode pictures as an MP4 file with PyAV."""

import os
from fractions import Fraction
from io import BytesIO
from pathlib import Path

import av
import cv2
import numpy as np
from PIL import Image, ImageOps

MAX_SIDE = 8190  # of the MPEG-4 encoder
FPS_RANGE = (0.1, 120)  # that players cope with
# Browsers play H.264. MPEG-4 Part 2 is for a build of FFmpeg without x264.
OPTIONS = {
    'libx264': dict(preset='ultrafast', crf='23'),
    'mpeg4': dict(qmin='3', qmax='3'),
}


class Encoder:
    """Writes pictures at a constant rate, fitted to the size of the first."""

    def __init__(self, file: Path | BytesIO, fps: float) -> None:
        target = file if isinstance(file, BytesIO) else f'file:{os.fspath(file)}'
        self._container = av.open(target, 'w', format='mp4')
        self._rate = Fraction(round(100 * float(np.clip(fps, *FPS_RANGE))), 100)
        self._stream: av.VideoStream | None = None
        self._size, self._count = (0, 0), 0

    def add(self, picture: Image.Image) -> None:
        """Append an RGB picture."""
        if self._stream is None:
            self._stream = self._start(*picture.size)
        if picture.size != self._size:
            picture = ImageOps.pad(picture, self._size)
        codec = self._stream.codec_context
        rgb = np.asarray(picture)[: codec.height, : codec.width]
        frame = av.VideoFrame.from_numpy_buffer(_to_yuv420(rgb), format='yuv420p')
        frame.pts, self._count = self._count, self._count + 1
        self._container.mux(self._stream.encode(frame))

    def close(self) -> None:
        """Write the frames that the encoder still holds, and the index."""
        with self._container:
            if self._stream is not None:
                self._container.mux(self._stream.encode(None))

    def _start(self, width: int, height: int) -> av.VideoStream:
        scale = min(1, MAX_SIDE / max(width, height))
        self._size = (max(2, round(width * scale)), max(2, round(height * scale)))
        name = next(name for name in OPTIONS if name in av.codecs_available)
        stream = self._container.add_stream(name, self._rate, options=OPTIONS[name])
        assert isinstance(stream, av.VideoStream)
        codec = stream.codec_context
        codec.width, codec.height = (side // 2 * 2 for side in self._size)  # for 4:2:0 chroma
        codec.pix_fmt, codec.thread_type = 'yuv420p', 'AUTO'
        codec.colorspace = 6  # BT.601, as OpenCV converts; a player would guess from the size
        return stream


def _to_yuv420(rgb: np.ndarray) -> np.ndarray:
    """Return limited-range BT.601 planes, (3H / 2, W), in a fraction of FFmpeg's time."""
    planes = np.asarray(cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_I420), np.uint8)
    # That takes chroma from one pixel in four, which can drop the colour of a box's thin outline.
    half = cv2.resize(rgb, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    _, red, blue = cv2.split(cv2.cvtColor(half, cv2.COLOR_RGB2YCrCb))
    gain, chroma = 224 / 255, planes[len(rgb) :].reshape(2, *red.shape)
    for plane, full_range in zip(chroma, (blue, red), strict=True):
        cv2.convertScaleAbs(full_range, plane, gain, 128 * (1 - gain))
    return planes
