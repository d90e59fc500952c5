"""Read a stream or device in the background, keep its newest frame, and reconnect when it drops.

One thread receives packets and another decodes them. So the time of arrival is known, and a
decoder that falls behind can skip to the next keyframe instead of lagging ever more.
"""

import math
import threading
import time
from collections import deque
from contextlib import suppress
from errno import EIO
from queue import Empty, SimpleQueue
from typing import NamedTuple

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from .addresses import SCHEMES, Address
from .decoding import to_pixels
from .images import check_size
from .reel import Reel, fitted_size
from .video import Frame

TIMEOUT = 10  # seconds without an answer, or without a frame
FROZEN = 15  # seconds of one picture
SAME_PICTURE = 3  # grey levels: a new keyframe may change a pixel this much, and sensor noise more
MAX_LAG, MAX_LAG_WITHOUT_KEYFRAME = 1, 30  # seconds that a packet may wait for the decoder
RETRY = (0.25, 10)  # the wait is a tenth of the outage so far, within these seconds
RETRY_LOGIN = 60  # cameras lock an account after a few failures in a row
_STREAM_OPTIONS = dict(
    protocol_whitelist=','.join((*SCHEMES, 'rtp', 'tls', 'crypto', 'httpproxy')),  # no files
    analyzeduration='500000',  # microseconds
    fpsprobesize='0',
)
_RTSP_OPTIONS = dict(rtsp_transport='tcp', allowed_media_types='video')  # UDP would lose packets


class Notice(NamedTuple):
    """A change of a source's state: ``'lost'``, ``'frozen'`` or ``'back'``."""

    kind: str
    seconds: float
    message: str


class LiveSource:
    """A stream or device. Times are seconds since this was made.

    Args:
        address: What to open. No notice holds more of it than its name.
        reel_gap: The least seconds between the frames that go to ``reel``.

    Attributes:
        notices: For the caller to pop.
        connected: Whether it has ever given a frame.
        ended: Whether it has stopped for good, as a recording on a server does.
    """

    def __init__(self, address: Address, reel_gap: float) -> None:
        self.notices: deque[Notice] = deque()
        self.reel = Reel()
        self.connected = self.ended = False
        self._address, self._reel_gap, self._start = address, reel_gap, time.monotonic()
        self._newest: tuple[float, av.VideoFrame] | None = None
        self._state, self._lock, self._closing = 'back', threading.Lock(), threading.Event()
        self._decoded = self._changed = 0.0
        self._taken = self._reeled = -math.inf
        self._picture = np.empty(0)
        self._reformatter = VideoReformatter()
        self._thread = threading.Thread(target=self._run, name=address.name, daemon=True)
        self._thread.start()

    @property
    def seconds(self) -> float:
        """The time now."""
        return round(time.monotonic() - self._start, 3)

    def take(self, gap: float) -> Frame | None:
        """Return the newest frame, if it came ``gap`` seconds or more after the last one taken."""
        if (newest := self._newest) is None or newest[0] - self._taken < gap:
            return None
        self._taken, frame = newest
        return Frame(to_pixels(frame, self._reformatter), seconds=self._taken)

    def close(self) -> None:
        """Stop reading. A connection that hangs is left to its timeout."""
        self._closing.set()
        self._thread.join(1)

    def _run(self) -> None:
        try:
            while not self._closing.is_set():
                began, wait = self.seconds, 0.0
                try:
                    if self._receive():
                        return
                    cause = 'the stream has ended'
                except (av.FFmpegError, OSError, ValueError, IndexError) as error:
                    cause = _describe(error, had_frames=self._decoded > began)
                    if isinstance(error, av.HTTPUnauthorizedError | av.HTTPForbiddenError):
                        cause, wait = f'{cause}: check the user name and password', RETRY_LOGIN
                if self.seconds - max(began, self._decoded) < TIMEOUT - 0.5:
                    self._report('lost', cause)
                elif self._decoded > began:
                    self._report('frozen', f'no frame for {TIMEOUT} s')
                else:
                    self._report('lost', f'no picture within {TIMEOUT} s')
                outage = self.seconds - self._decoded
                self._closing.wait(max(wait, min(max(outage / 10, RETRY[0]), RETRY[1])))
        finally:
            self.ended = True

    def _receive(self) -> bool:
        """Read one connection. Tell whether there is nothing more to come."""
        address = self._address
        options = {} if address.format else _STREAM_OPTIONS
        if address.target.startswith('rtsp'):
            options = options | _RTSP_OPTIONS
        self._picture = np.empty(0)  # so any picture counts as coming back
        with av.open(
            address.target, 'r', address.format, container_options=options, timeout=TIMEOUT
        ) as container:
            if not container.streams.video or not container.streams.video[0].codec_context:
                raise ValueError('it holds no video in a codec that can be read')
            stream, packets = container.streams.video[0], _Packets()
            stream.codec_context.thread_type = 'SLICE'  # frame threads would each delay a frame
            decoder = threading.Thread(target=self._decode, args=(stream, packets), daemon=True)
            decoder.start()
            try:
                return self._pass_on(container, stream, packets)
            finally:
                packets.queue.put(None)
                decoder.join()

    def _pass_on(
        self, container: av.container.InputContainer, stream: av.VideoStream, packets: '_Packets'
    ) -> bool:
        # Recordings and HLS segments arrive faster than they play, and would be skipped through.
        length, began, played = (container.duration or 0) / av.time_base, self.seconds, 0.0
        is_hls = container.format.name == 'hls'
        speed = 1 if length else 1.1 if is_hls else math.inf
        # A snapshot's URL gives one picture, and would be lost and back several times a second.
        count, unsure = 0, int(container.format.name.endswith('_pipe'))
        for packet in container.demux():
            is_video = packet.stream_index == stream.index and packet.size > 0
            count += is_video
            if is_video and count > unsure:
                if speed < math.inf and packet.dts is not None and packet.time_base:
                    played = float((packet.dts - (stream.start_time or 0)) * packet.time_base)
                    self._closing.wait(min(max(began + played / speed - self.seconds, 0), 1))
                if 0 < length < played - 0.5 and not is_hls:
                    length, speed = 0, math.inf  # live MP4 states the length of its first fragment
                packets.put(self.seconds, packet)
            if packets.fault:
                raise ValueError(packets.fault)
            if self._closing.is_set() or self.seconds - max(began, self._decoded) > TIMEOUT:
                return self._closing.is_set()
        if unsure and count == 1:
            raise ValueError('it is a single picture, not a video stream')
        return self.connected and 0 < length < played + 2

    def _decode(self, stream: av.VideoStream, packets: '_Packets') -> None:
        reformatter = VideoReformatter()
        for seconds, packet in iter(packets.queue.get, None):
            packets.decoding = seconds
            try:
                for frame in stream.codec_context.decode(packet):
                    if not frame.is_corrupt:
                        self._publish(seconds, frame, reformatter)
            except av.FFmpegError:  # a damaged packet, or one from before the first keyframe
                pass
            except ValueError as error:
                packets.fault = str(error)
            packets.decoding = math.inf

    def _publish(self, seconds: float, frame: av.VideoFrame, reformatter: VideoReformatter) -> None:
        check_size(frame.width, frame.height)
        picture = None
        if seconds - self._reeled >= 0.9 * self._reel_gap:  # arrival times jitter
            picture = to_pixels(frame, reformatter, fitted_size(frame.width, frame.height))
            self.reel.add(seconds, picture)
            self._reeled = seconds
        self._newest, self._decoded, self.connected = (seconds, frame), seconds, True
        if picture is None:
            return
        before = self._picture
        if picture.shape != before.shape or cv2.norm(picture, before, cv2.NORM_INF) > SAME_PICTURE:
            self._picture, self._changed = picture, seconds
            self._report('back', 'pictures are coming')
        elif seconds - self._changed > FROZEN:
            self._report('frozen', f'the picture has not changed for {FROZEN} s')

    def _report(self, kind: str, message: str) -> None:
        with self._lock:
            if kind != self._state:
                self._state = kind
                self.notices.append(Notice(kind, self.seconds, message))


class _Packets:
    """Those that wait for the decoder, each with its time of arrival, and then None."""

    def __init__(self) -> None:
        self.queue: SimpleQueue[tuple[float, av.Packet] | None] = SimpleQueue()
        self.decoding = math.inf  # when the packet that is being decoded arrived
        self.fault: str | None = None

    def put(self, seconds: float, packet: av.Packet) -> None:
        if seconds - self.decoding > (MAX_LAG if packet.is_keyframe else MAX_LAG_WITHOUT_KEYFRAME):
            with suppress(Empty):
                while True:
                    self.queue.get_nowait()
        self.queue.put((seconds, packet))


def _describe(error: Exception, had_frames: bool) -> str:
    """Give the cause alone: the text of FFmpeg's errors holds the URL, with its password."""
    if isinstance(error, av.InvalidDataError | EOFError) or getattr(error, 'errno', 0) == EIO:
        return 'the stream broke off' if had_frames else 'what it sent is not a video stream'
    if isinstance(error, av.FFmpegError | OSError):
        return error.strerror or type(error).__name__
    if isinstance(error, IndexError | UnicodeError):  # PyAV's, at a new stream or a bad tag
        return 'the stream cannot be read'
    return str(error)
