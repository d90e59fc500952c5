import csv
from datetime import datetime, timedelta
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

from mmdet_ovext.media.exif import capture_time, group_bursts
from mmdet_ovext.media.images import read_image
from mmdet_ovext.media.video import read_video
from mmdet_ovext.media.views import Scenes, is_familiar

NOON = datetime(2024, 5, 1, 12)


def scene(seed):
    return cv2.resize(np.random.default_rng(seed).integers(0, 256, (24, 32, 3), 'u1'), (128, 96))


@pytest.mark.parametrize(
    'suffix, text, expected',
    [
        *((suffix, '2024:05:01 12:00:00', NOON) for suffix in ('jpg', 'png', 'webp', 'heic')),
        ('jpg', '2024-05-01T12:00:00\0', NOON),
        ('jpg', '0000:00:00 00:00:00', None),
        ('jpg', '    :  :     :  :  ', None),
    ],
)
def test_capture_times(tmp_path, suffix, text, expected):
    exif = Image.Exif()
    exif[ExifTags.Base.DateTime] = '2025:01:01 00:00:00'  # of an edit
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = text
    Image.new('RGB', (16, 16)).save(path := tmp_path / f'a.{suffix}', exif=exif.tobytes())
    assert capture_time(path) == expected and capture_time(tmp_path) is None


def test_bursts_go_by_folder_and_time():
    seconds = {'a/9': 0, 'a/1': 60, 'a/2': 120, 'a/3': 181, 'b/1': 182}
    times = {Path(name): NOON + timedelta(seconds=x) for name, x in seconds.items()}
    bursts = [[path.as_posix() for path in burst] for burst in group_bursts(times)]
    assert bursts == [['a/9', 'a/1', 'a/2'], ['a/3'], ['b/1']]


def test_a_still_scene_counts_once_in_half_an_hour():
    scenes, rng = Scenes(), np.random.default_rng(0)
    assert [scenes.add(x) for x in (scene(0), scene(0) // 2, scene(1), scene(0))] == [0, 0, 1, 0]
    assert [scenes.add(rng.integers(8, 14, (96, 128, 3), 'u1')) for _ in range(2)] == [2, 2]
    minutes = [NOON + timedelta(minutes=x) for x in (0, 29, 30, 59, 61)]
    assert [scenes.add(scene(2), time) for time in minutes] == [3, 3, 4, 4, 5]
    assert scenes.add(scene(3), minutes[-1], photo=True) == 5  # a burst, whatever it shows


def test_unrelated_photos_are_no_series(shared):
    scenes = Scenes()
    for path in sorted(shared.glob('voc07/images/*'))[:60]:
        scenes.add(read_image(path))
    assert (scenes.count, scenes.is_series, len(scenes.views)) == (60, False, 0)


def test_real_cameras_are_told_apart(shared):
    with open(shared / 'camera_trap/labels.csv') as file:
        names = [row['file_name'] for row in csv.DictReader(file) if row['label'] == 'empty']
    photos, scenes = [read_image(shared / 'camera_trap/images' / name) for name in names], Scenes()
    for photo in photos[::2]:
        scenes.add(photo)
    assert scenes.count < 50 and all(is_familiar(x, scenes.views) for x in photos[1:60:2])
    for clip in ('highway', 'pedestrian'):
        frame = next(read_video(shared / f'fixed_camera/{clip}.mp4'))
        assert not is_familiar(frame.image, scenes.views)
