"""Read the framing of video containers, where FFmpeg skips damage without a sign.

Positions are byte offsets in the file. Each ``*_broken`` function takes those of two packets and
tells whether the container's framing fails between them.
"""

import os
import struct
import uuid
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

import numpy as np

MAX_READ = 2**24  # bytes that one check may read
TS_PACKETS = (188, 192, 204)  # bytes: plain, with a time code, with error correction
VCD_SECTOR, VCD_AUDIO_PADDING = 2324, 20  # a Video CD pads with that many zeros
_START_CODE = b'\0\0\1'
_MATROSKA_SEGMENT = b'\x18\x53\x80\x67'
_ASF_FILE_PROPERTIES = uuid.UUID('8cabdca1-a947-11cf-8ee4-00c00c205365').bytes_le


class AsfHeader(NamedTuple):
    """The length in seconds (0 for a live recording), and the grid of the data packets."""

    duration: float
    first_packet: int
    packet_size: int
    packets: int


def read(file: BinaryIO, start: int, size: int) -> bytes:
    """Return up to ``size`` bytes, and at most ``MAX_READ``."""
    file.seek(start)
    return file.read(min(max(size, 0), MAX_READ))


def ts_broken(file: BinaryIO, start: int, end: int) -> bool:
    """Look for the sync bytes of a transport stream. Its 4-bit counter misses 1 loss in 16."""
    data = read(file, start, end - start)
    return all(data[at::size].strip(b'\x47') for size in TS_PACKETS for at in range(size))


def ps_broken(file: BinaryIO, start: int, end: int) -> bool:
    """Follow the packs and PES packets of a program stream."""
    data, at = read(file, start, end - start + 14), 0
    while at < len(data) - 14:
        if data[at : at + 3] != _START_CODE or (code := data[at + 3]) < 0xB9:
            zeros = data.find(_START_CODE, at) - at
            padded = zeros > 0 and zeros % VCD_SECTOR in (0, VCD_AUDIO_PADDING)
            if not padded or any(data[at : at + zeros]):
                return True
            at += zeros
        elif code == 0xB9:  # the end of a program, which another may follow
            at += 4
        elif code == 0xBA:  # a pack header, of MPEG-2 or MPEG-1
            at += 14 + (data[at + 13] & 7) if data[at + 4] >> 6 == 1 else 12
        else:
            at += 6 + int.from_bytes(data[at + 4 : at + 6], 'big')
    return False


def flv_broken(file: BinaryIO, start: int, end: int) -> bool:
    """Follow the audio, video and script tags of an FLV file."""
    while start < end:
        head = read(file, start, 4)
        if head[:3] == b'FLV':  # two recordings were joined
            start += 13
        elif head and head[0] & 31 in (8, 9, 18):
            start += 15 + int.from_bytes(head[1:], 'big')
        else:
            return True
    return start != end


def asf_header(file: BinaryIO) -> AsfHeader:
    """Read the file properties. FFmpeg withholds the length of a file that is cut."""
    size = int.from_bytes(read(file, 16, 8), 'little')
    header = read(file, 0, size)
    at = header.find(_ASF_FILE_PROPERTIES)
    if not 0 <= at <= len(header) - 96:
        return AsfHeader(0, 0, 0, 0)
    packets, play, _, preroll, flags, packet_size = struct.unpack_from('<4Q2I', header, at + 56)
    if flags & 1:  # a broadcast, whose counts are void
        return AsfHeader(0, size + 50, packet_size, 0)
    return AsfHeader(max(0, play / 1e7 - preroll / 1e3), size + 50, packet_size, packets)


def asf_broken(file: BinaryIO, start: int, end: int) -> bool:
    """Check that each data packet starts as the first does. Zeros inside one are padding."""
    _, first, size, packets = asf_header(file)
    lead = read(file, first, 3)
    if not size or not any(lead):
        return False
    end = min(end, file.seek(0, os.SEEK_END) - 3, first + packets * size - 1 if packets else end)
    start += -(start - first) % size
    # The first frame after a hole has the position of the hole, so `end` is included.
    heads = (read(file, at, 3) for at in range(start, end + 1, size))
    return any(head != lead if lead == b'\x82\0\0' else not any(head) for head in heads)


def mp4_broken(file: BinaryIO) -> bool:
    """Tell whether fragments lie behind a damaged box, at which FFmpeg stops."""
    at, fragmented = 0, False
    while len(head := read(file, at, 16)) == 16:
        size, kind, large = struct.unpack('>I4sQ', head)
        if not kind.replace(b' ', b'').isalnum():
            rest = read(file, at, MAX_READ) if fragmented else b''
            return b'moof' in rest or b'mfro' in rest
        if (size := large if size == 1 else size) < 8 or size > file.seek(0, os.SEEK_END):
            break
        at, fragmented = at + size, fragmented or kind == b'moof'
    return False


def avi_broken(file: BinaryIO, start: int, end: int) -> bool:
    """Follow the chunks of an AVI file. A packet's position is that of its chunk's content."""
    at = start - 8
    while at < end - 8:
        head = read(file, at, 8)
        if not head[:4].replace(b'_', b'').replace(b' ', b'').isalnum():
            return True
        size = int.from_bytes(head[4:], 'little')
        at += 12 if head[:4] in (b'RIFF', b'LIST') else 8 + size + size % 2
    return at != end - 8


def is_complete(file: BinaryIO, container: str) -> bool:
    """Tell whether an AVI, ASF or Matroska file has as many bytes as its header states."""
    size = file.seek(0, os.SEEK_END)
    if container == 'avi':
        return any(
            kind in (b'AVI ', b'AVIX') and b == size for kind, _, b in _chunks(file, 0, size)
        )
    if container == 'asf':
        _, first, packet_size, packets = asf_header(file)
        return packets > 0 and first + packets * packet_size <= size
    if container == 'matroska':
        head, segment, rest = read(file, 0, 256).partition(_MATROSKA_SEGMENT)
        width = 9 - rest[0].bit_length() if rest else 0  # of the number, which its top bit marks
        stated = int.from_bytes(rest[:width], 'big') ^ (1 << 7 * width)
        return len(head + segment) + width + stated == size
    return False


def avi_index(file: BinaryIO, stream: int) -> np.ndarray:
    """Return the position of each frame of a stream by its number; -1 where the index is lost."""
    size = file.seek(0, os.SEEK_END)
    top = {kind: (a, b) for kind, a, b in reversed(list(_chunks(file, 12, size)))}
    streams = [(a, b) for kind, a, b in _chunks(file, *top.get(b'hdrl', (0, 0))) if kind == b'strl']
    for kind, a, b in _chunks(file, *streams[stream]) if stream < len(streams) else ():
        if kind == b'indx' and (parts := list(_open_dml_index(file, read(file, a, b - a)))):
            return np.concatenate(parts)
    if b'idx1' not in top or b'movi' not in top:
        return np.empty(0, np.int64)
    start, end = top[b'idx1']
    file.seek(start)
    data = file.read(min(end, size) - start)
    entries = np.frombuffer(data, 'S4,<u4,<u4,<u4', len(data) // 16)
    ours = np.isin(entries['f0'], [b'%02d%s' % (stream, kind) for kind in (b'dc', b'db')])
    movi = top[b'movi'][0] - 4  # offsets count from this tag or, in some files, from the start
    base = movi if len(entries) and entries['f2'][0] < movi else 0
    return entries['f2'][ours].astype(np.int64) + base + 8


def _open_dml_index(file: BinaryIO, table: bytes) -> Iterator[np.ndarray]:
    """Yield the positions in each part of the index of indexes, which files over 1 GB need."""
    used = min(int.from_bytes(table[4:8], 'little'), max(len(table) - 24, 0) // 16)
    limit = file.seek(0, os.SEEK_END)
    frames_left = limit // 8  # each takes a chunk header
    for at, size, count in struct.iter_unpack('<QII', table[24 : 24 + 16 * used]):
        if at >= limit or (frames_left := frames_left - count) < 0:
            return
        part = read(file, at, size)
        positions = np.full(count, -1, np.int64)
        if part[:2] == b'ix' and len(part) >= 32 + 8 * count:
            positions[:] = np.frombuffer(part, '<u4', 2 * count, 32)[::2]
            positions += min(int.from_bytes(part[20:28], 'little'), limit)
        yield positions


def _chunks(file: BinaryIO, at: int, end: int) -> Iterator[tuple[bytes, int, int]]:
    """Yield the kind, start and end of the content of each RIFF chunk or list."""
    while at < end and len(head := read(file, at, 12)) == 12 and any(head[:4]):
        size, is_list = int.from_bytes(head[4:8], 'little'), head[:4] in (b'RIFF', b'LIST')
        yield head[8:] if is_list else head[:4], at + (12 if is_list else 8), at + 8 + size
        at += 8 + size + size % 2
