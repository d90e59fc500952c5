"""Take the packets of a video stream from its container, and note the signs of damage."""

import math
import sys
from collections import deque
from collections.abc import Iterator
from functools import cached_property
from typing import BinaryIO

import av
import numpy as np

from . import containers

MAX_FAILED_READS = 1000  # in a row, before the file counts as ended
GAP_PERIODS = 1.5  # a longer step between timestamps is a gap
# The most bytes between two packets, with the headers that the container repeats
MAX_OVERHEAD = dict(matroska=256, ivf=256, avi=256, nut=4096)
_FRAMING = dict(
    mpegts=containers.ts_broken,
    mpeg=containers.ps_broken,
    asf=containers.asf_broken,
    flv=containers.flv_broken,
    live_flv=containers.flv_broken,
)


class Demuxer:
    """The packets of one video stream. Times are seconds from its start.

    Attributes:
        suspect_times: The latest times at which something was amiss, which may be harmless.
        skipped: The time of each place where data is certainly missing.
        count: The number of packets so far.
        reached: How far the streams go that the header's length covers.
        gave_up: Whether reading ended in errors.
    """

    def __init__(
        self, container: av.container.InputContainer, stream: av.VideoStream, file: BinaryIO
    ) -> None:
        self.format = container.format.name.partition(',')[0]
        self.suspect_times: deque[float] = deque(maxlen=64)
        self.skipped: list[float] = []
        self.count, self.reached, self.gave_up = 0, 0.0, False
        self._container, self._stream, self._file = container, stream, file
        self._last: dict[int, tuple[int | None, float]] = {}  # position and next time, by stream
        self._checked = 0  # the position up to which the framing is known to be broken
        self._avi_position: int | None = None
        self._avi_end = self._avi_shift = 0

    def packets(self, fps: float) -> Iterator[av.Packet]:
        """Yield the stream's packets, given its frame rate."""
        ticks = [float(stream.time_base or 0) for stream in self._container.streams]
        video, end = self._stream.index, 0
        start = (self._stream.start_time or 0) * ticks[video]
        overhead, avi = MAX_OVERHEAD.get(self.format), self.format == 'avi'
        own_length = self.format in ('mov', 'avi')  # others state that of the longest stream
        framed, latest = self.format in _FRAMING, 0.0
        for packet in self._demux():
            index = packet.stream_index
            if index != video and own_length:
                continue
            lost = avi and self._retime_avi(packet)
            tick, stamp = ticks[index], packet.pts or packet.dts or 0
            seconds, length = stamp * tick - start, (packet.duration or 0) * tick
            self.reached = max(self.reached, seconds + length)
            if overhead and not avi and packet.pos is not None:
                if end and packet.pos - end > overhead:
                    self.suspect_times.append(seconds)
                end = max(end, packet.pos) + packet.size
            if framed:
                lost = self._follows_break(packet, tick, 1 / fps if index == video else length)
            if lost:
                self.skipped.append(latest)
                self.suspect_times.append(latest)
            if index == video:
                if packet.is_corrupt or lost:
                    self.suspect_times.append(seconds)
                self.count, latest = self.count + 1, max(latest, seconds + 1 / fps)
                yield packet
        if self._ends_in_hole():
            self.skipped.append(latest)

    def _ends_in_hole(self) -> bool:
        """Tell whether the framing is broken after the last frame that was found."""
        if self.format == 'avi' and self._avi_position is not None:
            last = int(self._avi_index.max(initial=0))
            return containers.is_complete(self._file, 'avi') and (
                last > self._avi_position
                and containers.avi_broken(self._file, self._avi_position, last)
            )
        if self.format == 'asf' and containers.is_complete(self._file, 'asf'):
            position = self._last.get(self._stream.index, (None, 0))[0]
            return position is not None and containers.asf_broken(self._file, position, sys.maxsize)
        return self.format == 'mov' and containers.mp4_broken(self._file)

    def _demux(self) -> Iterator[av.Packet]:
        """Yield the packets of all streams, and read on after an error."""
        failures = 0
        while failures < MAX_FAILED_READS:
            try:
                for packet in self._container.demux():
                    if packet.size:  # an empty one would drain the decoder
                        failures = 0
                        yield packet
                return
            except av.FFmpegError:
                failures += 1
                self.suspect_times.append(self.reached)
            except IndexError:  # PyAV's, at the end of a file in which a new stream has appeared
                return
        self.gave_up = True

    def _follows_break(self, packet: av.Packet, tick: float, period: float) -> bool:
        """Tell whether a gap in the packet's stream has broken framing. Only gaps cost a read.

        Sound counts too: it is all that shows a hole which takes the last frames.
        """
        index, position, stamp = packet.stream_index, packet.pos, packet.dts
        before, due = self._last.get(index, (None, math.inf))
        seconds = due if stamp is None else stamp * tick
        self._last[index] = (before if position is None else position, seconds + period)
        if before is None or position is None or not seconds - due > (GAP_PERIODS - 1) * period:
            return False
        if index != self._stream.index and (not period or before < self._checked):
            return False  # a sparse stream, or a break that is known
        broken = _FRAMING[self.format](self._file, before, position)
        if broken:
            self._checked = position + 1
        return broken

    def _retime_avi(self, packet: av.Packet) -> bool:
        """Tell whether frames are missing before the packet, and give it its time in the index.

        FFmpeg times AVI frames by counting those that it finds.
        """
        before, position, lost = self._avi_position, packet.pos, False
        if position is not None and packet.dts is not None:
            between = position - self._avi_end
            if before is None or (
                between > 9 and containers.avi_broken(self._file, before, position)
            ):  # 9: a chunk header and a byte of padding
                numbers = np.flatnonzero(self._avi_index == position)
                if len(numbers):
                    shift = max(self._avi_shift, int(numbers[-1]) - packet.dts)
                    lost, self._avi_shift = shift > self._avi_shift, shift
                else:
                    lost = before is not None and between > MAX_OVERHEAD['avi']
            self._avi_position, self._avi_end = position, position + packet.size
        if self._avi_shift:
            packet.pts = None if packet.pts is None else packet.pts + self._avi_shift
            packet.dts = None if packet.dts is None else packet.dts + self._avi_shift
        return lost

    @cached_property
    def _avi_index(self) -> np.ndarray:
        return containers.avi_index(self._file, self._stream.index)
