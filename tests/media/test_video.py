import re
import resource
import struct

import numpy as np
import pytest
from PIL import Image

from mmdet_ovext.media import images
from mmdet_ovext.media.video import clock, count_frames, read_video, write_video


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


def test_a_full_disk_is_noticed(tmp_path, in_child):
    def write():
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
        with pytest.raises(OSError, match='disk full'), write_video(tmp_path / 'a.mp4', 10) as add:
            for _ in range(10):
                add(Image.effect_noise((128, 128), 50).convert('RGB'))

    assert in_child(write) == 0


def test_clock():
    assert [clock(x) for x in (0, 59.96, 3723.44)] == ['0:00:00.0', '0:01:00.0', '1:02:03.4']
