import cv2
import numpy as np
import pytest
import skimage.data
from PIL import Image

from mmdet_ovext.media.images import read_image

GREY = skimage.data.camera()[::2, ::2].copy()
GREY[:4], GREY[-4:] = 0, 255  # so that a stretch gives these very levels back
LEVELS = GREY.astype(np.float64)
NOISE = np.random.default_rng(0).normal(size=GREY.shape)


def largest_error(source, expected):
    return np.abs(read_image(source).astype(int) - np.atleast_3d(expected)).max()


@pytest.mark.parametrize(
    'name, dtype, offset, gain',
    [
        ('14-bit-counts.png', np.uint16, 7800, 1.57),
        ('14-bit-counts.pgm', np.uint16, 7800, 1.57),
        ('centikelvin.tif', np.uint16, 29000, 8),
        ('12-bit.png', np.uint16, 0, 16),
        ('signed.tif', np.int16, -1000, 12),
        ('32-bit.tif', np.int32, 10**6, 1000),
        ('celsius.tif', np.float32, -5, 0.16),
        ('kelvin.tif', np.float64, 290, 0.02),
        ('unit.tif', np.float32, 0, 1 / 255),
    ],
)
def test_sensor_data_is_stretched(tmp_path, name, dtype, offset, gain):
    pixels = (offset + gain * LEVELS).astype(dtype)
    cv2.imwrite(str(tmp_path / name), pixels)
    assert largest_error(tmp_path / name, GREY) <= 1
    assert largest_error(pixels, GREY) <= 1


@pytest.mark.parametrize(
    'name, dtype, gain', [('12-bit.png', np.uint16, 16), ('unit.tif', np.float32, 1 / 255)]
)
def test_deep_colour_keeps_its_balance(tmp_path, name, dtype, gain):
    bgr = np.dstack([GREY, GREY // 2, GREY // 4])
    lossless = [cv2.IMWRITE_TIFF_COMPRESSION, 1] if name.endswith('tif') else []
    cv2.imwrite(str(tmp_path / name), (bgr * float(gain)).astype(dtype), lossless)
    assert largest_error(tmp_path / name, bgr) <= 1


def test_deep_colour_is_turned_upright(tmp_path):
    """OpenCV decodes it, so Pillow's EXIF chunk is moved into a file that OpenCV wrote."""
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new('L', (1, 1)).save(tmp_path / 'a.png', exif=exif)
    donor = (tmp_path / 'a.png').read_bytes()
    chunk = donor[donor.index(b'eXIf') - 4 : donor.index(b'IDAT') - 4]
    png = cv2.imencode('.png', np.dstack([np.rot90(GREY) * np.uint16(257)] * 3))[1].tobytes()
    (tmp_path / 'a.png').write_bytes(png[:33] + chunk + png[33:])
    assert largest_error(tmp_path / 'a.png', GREY) == 0


def test_stuck_and_missing_pixels_do_not_set_the_range():
    counts, celsius = (7800 + 2 * LEVELS).astype(np.uint16), LEVELS / 8
    expected = GREY.copy()
    counts[50, 50], counts[90, 90], expected[50, 50], expected[90, 90] = 0, 65535, 0, 255
    assert largest_error(counts, expected) == 0
    expected = GREY.copy()
    celsius[10:40], celsius[40:60], expected[10:60] = np.nan, -3.4e38, 0
    assert largest_error(celsius, expected) == 0


@pytest.mark.parametrize('kind', ['dim', 'hazy', 'night'])
def test_an_ordinary_photo_keeps_its_tones(kind):
    tones = dict(dim=LEVELS * 100, hazy=30000 + LEVELS * 60, night=LEVELS * 10)[kind]
    if kind == 'night':
        tones[100:104, 100:104] = 65535  # a lamp
    pixels = tones.astype(np.uint16)
    assert largest_error(pixels, pixels >> 8) == 0


@pytest.mark.parametrize(
    'dtype, level, sigma',
    [(np.uint16, 8000, 2), (np.uint16, 30000, 200), (np.float32, 21, 0.05)],
)
def test_a_flat_frame_stays_flat_and_a_small_object_stands_out(dtype, level, sigma):
    pixels = level + sigma * NOISE
    pixels[8:12, 8:12] += 100 * sigma
    shown = read_image(pixels.astype(dtype))
    assert shown[20:].std() < 6.5 and shown[20:].mean() == pytest.approx(127, abs=3)
    assert shown[8:12, 8:12].min() > 220


@pytest.mark.parametrize('value, shown', [(0, 0), (3, 3), (65533, 253), (65535, 255)])
def test_black_and_white_frames_stay_so(value, shown):
    assert largest_error(np.full((8, 8), value, np.uint16), shown) == 0
