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
        *((f'offset.{x}', range(600, 620), {}, 20) for x in ('mkv', 'ts', 'flv', 'nut')),
        ('trimmed.mp4', range(-7, 13), {}, 13),  # by an edit list
    ],
)
def test_a_whole_video_is_not_cut_short(tmp_path, name, stamps, options, count):
    path = record(tmp_path / name, stamps, bf='0' if name.endswith('avi') else '2', **options)
    assert times(path) == [i / 10 for i in range(count)]


@pytest.mark.parametrize('suffix', ['mp4', 'mkv', 'ts', 'flv', 'avi', 'asf', 'nut'])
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


@pytest.mark.parametrize('packets, filler', [(32, b'\0'), (32, b'\xaa'), (33, b'')])
def test_a_transport_streams_hole_shows_in_its_counter_or_its_bytes(tmp_path, packets, filler):
    """The counter runs modulo 16, so only the sync bytes betray the loss of 32 packets."""
    path = record(tmp_path / 'a.ts', range(40))
    content, start = bytearray(path.read_bytes()), offsets(path)[11] + 188
    video = [i for i in range(start, len(content), 188) if content[i + 1] & 31 == 1]
    content[start : video[packets]] = filler * (video[packets] - start)
    path.write_bytes(content)
    with pytest.raises(ValueError, match='damaged: .*no frames from 0:00:01.2'):
        times(path)


def overwrite(path, start, end, filler=0):
    content = path.read_bytes()
    path.write_bytes(content[:start] + bytes([filler]) * (end - start) + content[end:])


def pictures(path):
    """Return the pixels at each time, and the error."""
    footage = Footage(path)
    return {frame.seconds: frame.image.tobytes() for frame in footage}, footage.error


@pytest.mark.parametrize('filler', [0, 0xAA])
@pytest.mark.parametrize(
    'name, codec, sound',
    [
        *(('a.wmv', 'wmv2', sound) for sound in (0, 4)),
        *(('a.mpg', 'mpeg2video', sound) for sound in (0, 4)),
        *(('a.avi', 'mpeg4', sound) for sound in (0, 4)),
        ('a.vob', 'mpeg2video', 0),
        ('a.flv', 'flv', 0),
        ('a.nut', 'mpeg4', 0),
    ],
)
def test_frames_after_a_hole_keep_their_times(tmp_path, name, codec, sound, filler):
    path = record(tmp_path / name, range(100), 25, codec, sound)
    whole, error = pictures(path)
    assert len(whole) == 100 and not error
    overwrite(path, path.stat().st_size * 4 // 10, path.stat().st_size * 6 // 10, filler)
    left, error = pictures(path)
    assert [left[i / 25] for i in range(90, 100)] == list(whole.values())[90:]
    missing = [i / 25 for i in range(25, 75) if i / 25 not in left]
    assert f'no frames from {clock(missing[0])} to {clock(missing[-1] + 0.04)}' in error
    assert 'cut short' not in error and 'data is missing' not in error


@pytest.mark.parametrize('muxer', ['mpeg', 'vob', 'vcd', 'svcd', 'dvd', 'asf'])
def test_padding_in_a_pause_is_not_a_hole(tmp_path, muxer):
    path = record(tmp_path / 'a.mpg', SPARSE, 25, 'mpeg2video', sound=28, muxer=muxer)
    assert len(times(path)) == len(SPARSE)


def test_a_hole_that_takes_the_last_frames_shows_in_the_sound(tmp_path):
    path = record(tmp_path / 'a.mpg', range(50), 25, 'mpeg2video', sound=9)
    starts = offsets(path)
    first = next(i for i in range(40, 50) if starts[i])
    overwrite(path, starts[first], max(filter(None, starts)) + 20_000)
    with pytest.raises(ValueError, match=r'damaged: .*data is missing at 0:00:01.[5-7]$'):
        times(path)


@pytest.mark.parametrize(
    'name, codec, first', [('a.avi', 'mpeg4', 77), ('a.wmv', 'wmv2', 76), ('a.mkv', 'mpeg4', 60)]
)
def test_a_file_of_full_size_is_damaged_and_not_cut(tmp_path, name, codec, first):
    path = record(tmp_path / name, range(80), codec=codec)
    starts = offsets(path)
    overwrite(path, starts[first] - 8 * (name != 'a.wmv'), starts[-1] + 100)
    left, error = pictures(path)
    assert first - 5 <= len(left) <= first + 1  # an ASF packet holds several frames
    assert error.endswith(f'data is missing at {clock(len(left) / 10)}') and 'cut' not in error


def test_an_avi_without_an_index_has_a_hole_of_unknown_length(tmp_path):
    path = record(tmp_path / 'a.avi', range(80), codec='mpeg4')
    overwrite(path, offsets(path)[20] - 8, offsets(path)[60] - 8)
    path.write_bytes(path.read_bytes().replace(b'idx1', b'JUNK'))
    with pytest.raises(ValueError, match='a.avi: damaged: data is missing at 0:00:02.0$'):
        times(path)


def test_a_large_avis_index_gives_the_times(tmp_path):
    """OpenDML's index of indexes, in the place that FFmpeg reserves for it."""
    path = record(tmp_path / 'a.avi', range(80), codec='mpeg4')
    starts, content = offsets(path), bytearray(path.read_bytes().replace(b'idx1', b'JUNK'))
    with av.open(str(path)) as container:
        entries = [struct.pack('<II', p.pos, p.size) for p in container.demux() if p.size]
    part = struct.pack('<4sIHBBI4sQI', b'ix00', 24 + 640, 2, 0, 1, 80, b'00dc', 0, 0)
    at = content.index(b'JUNK')
    content[at : at + 4] = b'indx'
    table = (4, 0, 0, 1, b'00dc', len(content), 32 + 640, 80)
    struct.pack_into('<HBBI4s12xQII', content, at + 8, *table)
    path.write_bytes(content + part + b''.join(entries))
    overwrite(path, starts[20] - 8, starts[60] - 8)
    left, error = pictures(path)
    assert list(left) == [i / 10 for i in (*range(20), *range(60, 80))]
    assert error.endswith('a.avi: damaged: no frames from 0:00:02.0 to 0:00:06.0')


def test_a_lost_fragment_is_reported(tmp_path):
    path = record(tmp_path / 'a.mp4', range(40), movflags='empty_moov', frag_duration='1000000')
    assert len(times(path)) == 40
    at = [match.start() for match in re.finditer(b'moof', path.read_bytes())][2]
    overwrite(path, at - 4, at + 500)
    with pytest.raises(ValueError, match='damaged: data is missing at 0:00:02.0$'):
        times(path)


@pytest.mark.parametrize('codec', ['wmv2', 'libx264'])
def test_a_cut_wmv_is_reported(tmp_path, codec):
    path = record(tmp_path / 'a.wmv', range(60), codec=codec)
    path.write_bytes(path.read_bytes()[: offsets(path)[36]])
    with pytest.raises(ValueError, match='cut short: read up to 0:00:03.[3-5] of 0:00:06.0'):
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
