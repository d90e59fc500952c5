"""Decode a video file with PyAV, and keep account of what is lost on the way."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain, pairwise
from typing import Any, BinaryIO

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from . import containers
from .demuxing import GAP_PERIODS, Demuxer
from .depth import to_eight_bits
from .images import check_size

# FFmpeg picks a demuxer by content. These read one file; playlists and concat lists open others.
DEMUXERS = (
    *('mov', 'matroska', 'avi', 'asf', 'flv', 'live_flv', 'mpegts', 'mpeg', 'mxf', 'ogg', 'nut'),
    *('rm', 'dv', 'wtv', 'dhav', 'ifv', 'hxvs', 'ivf', 'obu', 'av1', 'yuv4mpegpipe', 'gif'),
    *('h263', 'h264', 'hevc', 'vvc', 'vc1', 'm4v', 'mpegvideo', 'mjpeg', 'mpjpeg', 'jpeg_pipe'),
)
DEFAULT_FPS = 25  # FFmpeg's own guess, for a stream that states no rate
REORDER_PERIODS = 8  # how far from a gap its sign of damage may lie, given B-frames
_TURNS = {90: cv2.ROTATE_90_COUNTERCLOCKWISE, 180: cv2.ROTATE_180, 270: cv2.ROTATE_90_CLOCKWISE}


@dataclass
class Damage:
    """What a video lacks. Times are seconds from its start.

    Attributes:
        lost: The time of each frame that did not decode.
        concealed: The time of each frame whose errors the decoder concealed.
        holes: The start and end of each stretch that damage left without frames.
        skipped: The time of each other place where data is missing, for an unknown length.
        cut: How far the file goes and how far it should, if it is cut short.
    """

    lost: list[float] = field(default_factory=list)
    concealed: list[float] = field(default_factory=list)
    holes: list[tuple[float, float]] = field(default_factory=list)
    skipped: list[float] = field(default_factory=list)
    cut: tuple[float, float] | None = None

    def add_hole(self, start: float, end: float, reach: float) -> None:
        """Record a hole, as part of the last one if that ends within ``reach`` of it."""
        if self.holes and start - self.holes[-1][1] <= reach:
            start = self.holes.pop()[0]
        self.holes.append((start, end))


@contextmanager
def open_video(path: str | os.PathLike) -> Iterator['Decoder']:
    """Give a decoder of the file's first video stream, or raise ``ValueError`` with the cause."""
    try:
        container = _open(path)
    except (FileNotFoundError, PermissionError) as error:
        raise ValueError(error.strerror) from error
    except av.FFmpegError as error:
        raise ValueError('not a video that can be read, or one that was never finished') from error
    with container:
        try:
            with open(path, 'rb') as file:
                yield Decoder(container, file)
        except (av.FFmpegError, OSError) as error:
            raise ValueError(error.strerror) from error


def _open(path: str | os.PathLike) -> av.container.InputContainer:
    name = (
        f'file:{os.fspath(path)}'  # or FFmpeg would take the start of `gate:1.mp4` for a protocol
    )
    only = dict(format_whitelist=','.join(DEMUXERS), protocol_whitelist='file')
    options: dict[str, Any] = dict(container_options=only)
    try:
        return av.open(name, 'r', **options)
    except UnicodeDecodeError:  # a tag in a legacy encoding; newer PyAV lacks this error and option
        options['metadata_errors'] = 'replace'
        return av.open(name, 'r', **options)


def to_pixels(
    frame: av.VideoFrame, reformatter: VideoReformatter, size: tuple[int, int] | None = None
) -> np.ndarray:
    """Return a frame as upright BGR pixels, scaled to a width and height if those are given."""
    check_size(frame.width, frame.height)  # a stream may change its size
    if frame.format.name.startswith('gray16'):  # a thermal camera's counts
        image = cv2.cvtColor(to_eight_bits(frame.to_ndarray()), cv2.COLOR_GRAY2BGR)
        image = cv2.resize(image, size) if size else image
    else:
        width, height = size or (None, None)
        method = 'AREA' if size else 'BICUBIC'
        image = reformatter.reformat(
            frame, width, height, 'bgr24', interpolation=method
        ).to_ndarray()
    turn = _TURNS.get(frame.rotation % 360)
    return np.ascontiguousarray(image) if turn is None else cv2.rotate(image, turn)


class Decoder:
    """The frames of a video, with their numbers and times.

    A gap in the timestamps is no damage by itself: motion-triggered and variable-rate recordings
    have many. It is a hole only beside a corrupt packet or frame, or bytes that were skipped.

    Attributes:
        fps: The mean frame rate.
        damage: Complete once :meth:`frames` is exhausted.
    """

    def __init__(self, container: av.container.InputContainer, file: BinaryIO) -> None:
        cover = av.stream.Disposition.attached_pic
        stream = next((s for s in container.streams.video if not s.disposition & cover), None)
        if stream is None or stream.codec_context is None:
            raise ValueError('the file holds no video in a codec that can be read')
        codec = stream.codec_context
        if codec.width or codec.height:  # else only the frames will tell
            check_size(codec.width, codec.height)
        codec.thread_type = 'AUTO'
        container.flags &= ~av.container.Flags.gen_pts.value  # they are wrong around B-frames
        # A raw stream's mean rate is the demuxer's default; its own is in the codec's header.
        raw = container.format.flags & av.format.Flags.no_timestamps.value
        rate = (raw and codec.framerate) or stream.average_rate or stream.guessed_rate
        self.fps, self.damage = float(rate or DEFAULT_FPS), Damage()
        self._file, self._container, self._stream = file, container, stream
        self._demuxer = Demuxer(container, stream, file)
        self._format, self._suspect_times = self._demuxer.format, self._demuxer.suspect_times
        self._tick, self._origin = float(stream.time_base or 0), stream.start_time or 0
        self._reformatter = VideoReformatter()
        self._ends_in_packet = False

    @property
    def duration(self) -> float:
        """The length in seconds that the header states, or 0."""
        stream = self._stream
        if self._format == 'avi':  # FFmpeg scales the duration of a cut file down to what is left
            return stream.frames * self._tick
        if self._format in ('mov', 'mpegts', 'mpeg'):
            return (stream.duration or 0) * self._tick
        # Most muxers state the time of the end, and some the length. The shorter reading is safe.
        stated, start = (self._container.duration or 0) / av.time_base, self._origin * self._tick
        if self._format == 'asf':
            stated = containers.asf_header(self._file).duration
        return stated - start if stated > start else stated

    def frames(self) -> Iterator[tuple[int, float, av.VideoFrame]]:
        """Yield the number, time and frame of each that decodes. A lost frame keeps its number."""
        damage, period = self.damage, 1 / self.fps
        seconds, longest_step, reach = -math.inf, 0.0, REORDER_PERIODS * period
        for index, frame in enumerate(self._decode()):
            if frame is None:
                self._lose_frame(max(0.0, seconds + period))
                continue
            before, stamp = seconds, self._seconds(frame.pts or frame.dts)
            seconds = stamp if stamp > before else before + period  # a raw stream has no stamps
            if frame.is_corrupt:
                damage.concealed.append(seconds)
                self._suspect_times.append(seconds)
            if GAP_PERIODS * period < seconds - before < math.inf:
                longest_step = max(longest_step, seconds - before)
                if any(before - reach <= t <= seconds + reach for t in self._suspect_times):
                    damage.add_hole(before + period, seconds, reach)
            yield index, seconds, frame
        if seconds == -math.inf:
            raise ValueError('the video holds no frame that can be read')
        for time in self._demuxer.skipped:
            known = chain(damage.holes, ((t, t) for t in damage.skipped[-1:]))
            if not any(start - reach <= time <= end + reach for start, end in known):
                damage.skipped.append(time)
        if len(damage.concealed) == 1 and seconds - damage.concealed[0] < reach / 2:
            damage.concealed.clear()  # a stream that was stopped in the middle of a frame
        if self._is_cut(max(self._demuxer.reached, seconds + period), longest_step):
            if not containers.is_complete(self._file, self._format):
                damage.cut = (seconds, self.duration)
            elif not damage.skipped:  # every byte is there, so a hole took the rest
                damage.skipped.append(seconds + period)
        elif self._ends_in_packet:
            self._lose_frame(seconds + period)

    def pixels(self, frame: av.VideoFrame) -> np.ndarray:
        """Return a frame as upright BGR pixels, uint8 of shape (H, W, 3)."""
        return to_pixels(frame, self._reformatter)

    def _seconds(self, stamp: int | None) -> float:
        return 0.0 if stamp is None else max(0.0, (stamp - self._origin) * self._tick)

    def _lose_frame(self, seconds: float) -> None:
        self.damage.lost.append(seconds)
        self._suspect_times.append(seconds)

    def _decode(self) -> Iterator[av.VideoFrame | None]:
        """Yield the frames in display order, and None for each that is lost."""
        for packet, following in pairwise(chain(self._demuxer.packets(self.fps), [None])):
            if following is None and packet is not None and packet.is_corrupt:
                # A decoder that fails while it is drained drops the frames that its threads hold.
                self._ends_in_packet = True
            else:
                yield from self._send(packet)
        if self._demuxer.gave_up:
            self._lose_frame(self._demuxer.reached)
        yield from self._send(None)

    def _send(self, packet: av.Packet | None) -> Sequence[av.VideoFrame | None]:
        try:
            return self._stream.codec_context.decode(packet)
        except av.FFmpegError:
            return [None]

    def _is_cut(self, reached: float, longest_step: float) -> bool:
        stream = self._stream
        if self._format in ('mpegts', 'mpeg') or (
            stream.start_time is None and self._format != 'asf'
        ):
            return False  # they state no length
        if self._format == 'matroska' and stream.duration:
            return False  # an unfinished header, and a length that FFmpeg guessed from a bit rate
        if self._format == 'mov' and self._demuxer.count >= stream.frames > 0:
            return False  # every sample of the index was read, whatever the edit list says
        # A sparse recording may hold its last frame as long as any other.
        slack = max(min(1, 0.1 * self.duration), 2 / self.fps, longest_step)
        return self.duration - reached > slack
