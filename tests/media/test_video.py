import os
import re
import resource
import struct
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from PIL import Image

from mmdet_ovext.media import images
from mmdet_ovext.media.footage import Footage, find_files
from mmdet_ovext.media.video import clock, count_frames, read_video, write_video

SPARSE = [*range(20), *range(200, 220), 400, 700]  # a camera that records on motion


def record(path, stamps, fps=10, codec='libx264', sound=0, muxer=None, bf='0', **options):
    """Write a frame of noise at each stamp, in frame periods, and ``sound`` seconds of silence."""
    rng, tuning = np.random.default_rng(0), dict(g='10', bf=bf)
    if codec == 'libx264':
        tuning['crf'] = '23'  # older PyAV sets a bit rate
    with av.open(str(path), 'w', format=muxer, container_options=options) as container:
        video = container.add_stream(codec, fps, options=tuning)
        video.codec_context.width = video.codec_context.height = 64
        audio = container.add_stream('mp2', 32000, layout='mono') if sound else None
        for stamp in stamps:
            frame = av.VideoFrame.from_ndarray(rng.integers(0, 255, (64, 64, 3), np.uint8), 'rgb24')
            frame.pts, frame.time_base = stamp, 1 / Fraction(fps)
            container.mux(video.encode(frame))
        container.mux(video.encode(None))
        if audio:
            samples = np.zeros((1, 32000 * sound), np.int16)
            silence = av.AudioFrame.from_ndarray(samples, 's16', 'mono')
            silence.sample_rate, silence.pts = 32000, 0
            container.mux([*audio.encode(silence), *audio.encode(None)])
    return path


def offsets(path):
    with av.open(str(path)) as container:
        return [packet.pos for packet in container.demux(video=0) if packet.size]


def times(path):
    return [frame.seconds for frame in read_video(path)]


@pytest.mark.parametrize(
    'name, stamps, options, count',
    [
        *((f'sound.{x}', range(20), dict(sound=4), 20) for x in ('mkv', 'ts', 'mp4', 'avi')),
        ('unfinished-header.mkv', range(20), dict(sound=4, live='1'), 20),
        *((f'offset.{x}', range(600, 620), {}, 20) for x in ('mkv', 'ts', 'flv')),
        ('trimmed.mp4', range(-7, 13), {}, 13),  # by an edit list
    ],
)
def test_a_whole_video_is_not_cut_short(tmp_path, name, stamps, options, count):
    path = record(tmp_path / name, stamps, bf='0' if name.endswith('avi') else '2', **options)
    assert times(path) == [i / 10 for i in range(count)]


@pytest.mark.parametrize('suffix', ['mp4', 'mkv', 'ts', 'flv', 'avi'])
def test_sparse_and_time_lapse_recordings_are_not_damaged(tmp_path, suffix):
    assert times(record(tmp_path / f'a.{suffix}', SPARSE)) == [i / 10 for i in SPARSE]
    assert times(record(tmp_path / f'b.{suffix}', range(4), Fraction(1, 5))) == [0, 5, 10, 15]


def test_joined_transport_streams_are_not_damaged(tmp_path):
    path = record(tmp_path / 'a.ts', range(15))
    path.write_bytes(path.read_bytes() * 2)
    assert times(path) == [i / 10 for i in range(30)]


@pytest.mark.parametrize('suffix', ['ts', 'mkv', 'mp4'])
def test_a_hole_is_reported_with_its_times(tmp_path, suffix):
    path = record(tmp_path / f'a.{suffix}', range(80))
    start, end = offsets(path)[20], offsets(path)[60]
    end -= 100 * (suffix == 'mkv')  # spare the header of the next cluster
    content = path.read_bytes()
    path.write_bytes(content[:start] + bytes(end - start) + content[end:])
    footage = Footage(path)
    assert [frame.seconds for frame in footage] == [i / 10 for i in (*range(20), *range(60, 80))]
    assert re.search('damaged: .*no frames from 0:00:02.0 to 0:00:06.0$', footage.error)


@pytest.mark.parametrize('packets, filler', [(32, b'\0'), (33, b'')])
def test_a_transport_streams_hole_shows_in_its_counter_or_its_bytes(tmp_path, packets, filler):
    """The counter runs modulo 16, so only the zeros betray the loss of 32 packets."""
    path = record(tmp_path / 'a.ts', range(40))
    content, start = bytearray(path.read_bytes()), offsets(path)[11] + 188
    video = [i for i in range(start, len(content), 188) if content[i + 1] & 31 == 1]
    content[start : video[packets]] = filler * (video[packets] - start)
    path.write_bytes(content)
    with pytest.raises(ValueError, match='damaged: .*no frames from 0:00:01.2'):
        times(path)


def test_damage_that_the_decoder_conceals_is_reported(tmp_path):
    path = record(tmp_path / 'a.mp4', range(20), codec='mpeg4')
    content, start = bytearray(path.read_bytes()), offsets(path)[5] + 100
    content[start : start + 200] = bytes(200)
    path.write_bytes(content)
    with pytest.raises(ValueError, match=r'1 frames are corrupt \(the first at 0:00:00.5\)'):
        times(path)


@pytest.mark.parametrize(
    'name, codec, muxer',
    [
        ('a.h264', 'libx264', 'h264'),
        ('a.h265', 'libx265', 'hevc'),
        ('a.DAV', 'libx264', 'h264'),
        ('a.asf', 'wmv2', 'asf'),
    ],
)
def test_a_recorders_file_is_found_and_timed_at_its_own_rate(tmp_path, name, codec, muxer):
    record(tmp_path / name, range(12), codec=codec, muxer=muxer)
    [path] = find_files(tmp_path)
    assert [(x.seconds, x.fps) for x in read_video(path)] == [(i / 10, 10) for i in range(12)]


def test_numbers_times_and_pixels_are_opencvs(tmp_path):
    """Journals hold the first two."""
    path = record(tmp_path / 'a.mp4', SPARSE, Fraction(30000, 1001), bf='2')
    capture, frames = cv2.VideoCapture(str(path)), list(read_video(path))
    assert [frame.index for frame in frames] == list(range(len(SPARSE)))
    for frame in frames:
        assert np.abs(capture.read()[1].astype(int) - frame.image).mean() < 1
        assert frame.seconds == round(capture.get(cv2.CAP_PROP_POS_MSEC) / 1000, 3)


def test_thermal_video_is_stretched(tmp_path):
    ramp = np.tile(np.arange(256, dtype=np.uint16), (16, 1))
    with av.open(str(tmp_path / 'a.mkv'), 'w') as container:
        stream = container.add_stream('ffv1', 9)
        codec = stream.codec_context
        codec.width, codec.height, codec.pix_fmt = 256, 16, 'gray16le'
        frame = av.VideoFrame.from_ndarray(7800 + 2 * ramp, 'gray16le')
        container.mux([*stream.encode(frame), *stream.encode(None)])
    assert np.array_equal(next(read_video(tmp_path / 'a.mkv')).image, np.dstack([ramp] * 3))


@pytest.mark.parametrize(
    'text',
    [
        'ffconcat version 1.0\nfile other.ts\n',
        '#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nother.ts\n#EXT-X-ENDLIST\n',
    ],
    ids=['concat', 'hls'],
)
def test_a_playlist_opens_no_other_file(tmp_path, text):
    record(tmp_path / 'other.ts', range(10))
    (tmp_path / 'list.mp4').write_text(text)
    with pytest.raises(ValueError, match='list.mp4: not a video'):
        next(read_video(tmp_path / 'list.mp4'))


def test_names_and_tags_need_not_be_utf8(tmp_path):
    path = tmp_path / os.fsdecode(b'\xe9t\xe9:1.mp4')
    with write_video(path, 10) as add:
        add(Image.new('RGB', (32, 32)))
    path.write_bytes(path.read_bytes().replace(b'VideoHandler', b'Vid\xe9oHandler'))
    assert times(path) == [0]


def test_video_is_written_and_read_after_a_fork(tmp_path, patches, in_child):
    def round_trip():
        with write_video(tmp_path / 'a.mp4', 10) as add:
            add(patches)
            add(patches)
        assert times(tmp_path / 'a.mp4') == [0, 0.1]

    round_trip()
    assert in_child(round_trip) == 0


def test_a_written_video_keeps_its_colours_in_a_browsers_codec(tmp_path, patches):
    with write_video(tmp_path / 'a.mp4', 10) as add:
        add(patches)
    with av.open(str(tmp_path / 'a.mp4')) as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt) == ('h264', 'yuv420p')
    image = next(read_video(tmp_path / 'a.mp4')).image
    assert np.abs(image[..., ::-1].astype(int) - np.asarray(patches)).mean() < 3


@pytest.mark.parametrize('name', ['a.mp4', 'gate:1 é %d.AVI', 'a.mkv'])
def test_frames_by_stride_and_by_gap(film, name, monkeypatch):
    path = film(name, [Image.new('RGB', (32, 16), (8 * i, 0, 0)) for i in range(25)])
    monkeypatch.chdir(path.parent)
    for options, indices in ((dict(stride=12), [0, 12, 24]), (dict(gap=0.7), [0, 7, 14, 21])):
        frames = list(read_video(name, **options))
        assert [frame.place for frame in frames] == [dict(frame=i, seconds=i / 10) for i in indices]
        reds = [frame.image[..., 2].mean() for frame in frames]
        assert reds == pytest.approx([8 * i for i in indices], abs=5)
        assert count_frames(name, **options) == len(indices)


@pytest.mark.parametrize('cos, sin, turn', [(0, 1, -90), (-1, 0, 180), (0, -1, 90)])
def test_a_phones_rotation_is_applied(film, patches, cos, sin, turn):
    path = film('a.mp4', [patches] * 2)
    content = bytearray(path.read_bytes())
    matrix = [value << 16 for value in (cos, sin, 0, -sin, cos, 0, 0, 0, 1 << 14)]
    struct.pack_into('>9i', content, content.index(b'tkhd') + 44, *matrix)
    path.write_bytes(content)
    expected = np.asarray(patches.rotate(turn, expand=True))[..., ::-1]
    assert np.abs(next(read_video(path)).image.astype(int) - expected).mean() < 5


@pytest.mark.parametrize('name', ['a.avi', 'a.mkv'])
def test_a_cut_video_gives_its_frames_and_then_an_error(film, patches, name):
    path = film(name, [patches] * 40)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    frames = []
    with pytest.raises(ValueError, match=f'{name}: cut short: .* of 0:00:04.0'):
        frames.extend(read_video(path))
    assert 10 < len(frames) <= 21


def test_damage_in_the_middle_costs_only_its_frames(film, patches):
    path = film('a.avi', [patches] * 10)
    content = bytearray(path.read_bytes())
    start = [match.start() for match in re.finditer(b'\xff\xd8', content)][4]  # of the fifth JPEG
    end = content.index(b'\xff\xd9', start)
    content[start:end] = bytes(end - start)
    path.write_bytes(content)
    frames = []
    with pytest.raises(ValueError, match='a.avi: damaged: 1 frames could not be read'):
        frames.extend(read_video(path))
    assert [frame.index for frame in frames] == [0, 1, 2, 3, 5, 6, 7, 8, 9]


def test_bad_videos_are_named(film, patches, tmp_path, monkeypatch):
    (tmp_path / 'text.mp4').write_text('not a video')
    with pytest.raises(ValueError, match='text.mp4: not a video'):
        next(read_video(tmp_path / 'text.mp4'))
    assert count_frames(tmp_path / 'text.mp4') == 1
    monkeypatch.setattr(images, 'MAX_PIXELS', 19_999)
    with pytest.raises(ValueError, match='a.mp4: an image of 200 x 100 is outside the limits'):
        next(read_video(film('a.mp4', [patches])))


@pytest.mark.parametrize('fps', [0.001, 30000 / 1001, 90_000])
def test_any_rate_and_size_can_be_written(tmp_path, fps):
    with write_video(tmp_path / 'a.mp4', fps) as add:
        for size in ((65, 33), (20, 90), (65, 33)):
            add(Image.new('RGB', size))
    assert [frame.image.shape for frame in read_video(tmp_path / 'a.mp4')] == [(32, 64, 3)] * 3


@pytest.mark.parametrize('count', [3, 100], ids=['at the end', 'on the way'])
def test_a_full_disk_is_noticed(tmp_path, in_child, count):
    def write():
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
        with pytest.raises(OSError, match='too large'), write_video(tmp_path / 'a.mp4', 10) as add:
            for _ in range(count):
                add(Image.effect_noise((128, 128), 50).convert('RGB'))

    assert in_child(write) == 0


def test_clock():
    assert [clock(x) for x in (0, 59.96, 3723.44)] == ['0:00:00.0', '0:01:00.0', '1:02:03.4']
