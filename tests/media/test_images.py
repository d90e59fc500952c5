import io
import struct
import zlib

import cv2
import mmcv
import numpy as np
import pillow_heif
import pytest
import skimage.data
from PIL import Image

from mmdet_ovext.media.footage import find_files, list_sources
from mmdet_ovext.media.images import read_image

RGB = skimage.data.chelsea()[60:150, 120:260]
BGR = RGB[..., ::-1]
PHOTO = Image.fromarray(RGB)
GREY = np.asarray(PHOTO.convert('L'))
GREY_BGR = np.dstack([GREY] * 3)


def mean_error(actual, expected):
    assert actual.shape == expected.shape and actual.dtype == np.uint8
    return np.abs(actual.astype(int) - expected).mean()


@pytest.mark.parametrize(
    'name, image, expected, tolerance',
    [
        ('plain.png', PHOTO, BGR, 0),
        ('Été à Zürich.JPG', PHOTO, BGR, 5),
        ('lossy.webp', PHOTO, BGR, 5),
        ('plain.TIFF', PHOTO, BGR, 0),
        ('plain.bmp', PHOTO, BGR, 0),
        ('cmyk.jpg', PHOTO.convert('CMYK'), BGR, 5),
        ('cmyk.tif', PHOTO.convert('CMYK'), BGR, 0),
        ('alpha.png', PHOTO.convert('RGBA'), BGR, 0),
        ('palette.png', PHOTO.quantize(), BGR, 5),
        ('palette.gif', PHOTO.quantize(), BGR, 5),
        ('grey.png', PHOTO.convert('L'), GREY_BGR, 0),
        ('grey-alpha.png', PHOTO.convert('LA'), GREY_BGR, 0),
    ],
)
def test_kinds_of_file(tmp_path, name, image, expected, tolerance):
    image.save(tmp_path / name)
    assert find_files(tmp_path) == [tmp_path / name]
    assert mean_error(read_image(tmp_path / name), expected) <= tolerance
    assert mean_error(read_image(image), expected) <= tolerance


@pytest.mark.parametrize(
    'name, pixels, expected',
    [(f'grey.{suffix}', GREY, GREY_BGR) for suffix in ('png', 'tif', 'pgm')]
    + [(f'color.{suffix}', BGR, BGR) for suffix in ('png', 'tif')],
)
def test_sixteen_bits_are_scaled_not_clipped(tmp_path, name, pixels, expected):
    deep = pixels.astype(np.uint16) * 257
    cv2.imwrite(str(tmp_path / name), deep)
    assert mean_error(read_image(tmp_path / name), expected) == 0
    assert mean_error(read_image(deep), expected) == 0


@pytest.mark.parametrize('suffix', ['jpg', 'png', 'webp', 'tif'])
@pytest.mark.parametrize(
    'orientation, stored',
    [(2, RGB[:, ::-1]), (3, RGB[::-1, ::-1]), (6, np.rot90(RGB)), (8, np.rot90(RGB, -1))],
)
def test_exif_orientation_is_applied_once(tmp_path, suffix, orientation, stored):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = tmp_path / f'turned.{suffix}'
    Image.fromarray(stored).save(path, exif=exif)
    assert mean_error(read_image(path), BGR) < 5
    with Image.open(path) as image:
        assert mean_error(read_image(image), BGR) < 5


def test_transparency_is_shown_over_white():
    bgra = np.array([[[10, 20, 30, 255], [10, 20, 30, 0], [0, 0, 255, 51]]], np.uint8)
    assert read_image(bgra).tolist() == [[[10, 20, 30], [255, 255, 255], [204, 204, 255]]]


def test_a_jpeg_gives_the_pixels_that_mmdet_reads_whatever_its_name(tmp_path):
    PHOTO.save(tmp_path / 'really-a-jpeg.png', 'JPEG')
    expected = mmcv.imread(tmp_path / 'really-a-jpeg.png')
    assert mean_error(read_image(tmp_path / 'really-a-jpeg.png'), expected) == 0


def test_arrays_are_bgr_and_are_copied():
    result = read_image(BGR)
    assert mean_error(result, BGR) == 0 and not np.shares_memory(result, BGR)
    assert mean_error(read_image(GREY), GREY_BGR) == 0
    assert mean_error(read_image(GREY[..., None]), GREY_BGR) == 0


def encoded(image, file_format, **options):
    file = io.BytesIO()
    image.save(file, file_format, **options)
    return file.getvalue()


@pytest.mark.parametrize('name', ['IMG_1.HEIC', 'a.heif'])
def test_heic_is_found_and_turned_upright(tmp_path, name):
    exif = Image.Exif()
    exif[0x0112] = 6
    heif = pillow_heif.from_bytes('RGB', RGB.shape[:2], np.rot90(RGB).tobytes())
    heif.save(tmp_path / name, quality=90, exif=exif.tobytes())
    [path] = find_files(tmp_path)
    assert mean_error(read_image(path), BGR) < 5


def test_camera_raw_is_reported_and_its_thumbnail_not_taken_for_it(tmp_path):
    PHOTO.save(tmp_path / 'a.NEF', 'TIFF')
    [path] = find_files(tmp_path)
    with pytest.raises(ValueError, match='a.NEF: a camera RAW file'):
        read_image(path)


JPEG_KINDS = [{}, dict(progressive=True), dict(restart_marker_rows=1)]


@pytest.mark.parametrize('options', JPEG_KINDS, ids=str)
@pytest.mark.parametrize('missing', [1, 2])
def test_a_jpeg_without_its_end_marker_is_read(tmp_path, options, missing):
    content = encoded(PHOTO, 'JPEG', **options)
    (tmp_path / 'a.jpg').write_bytes(content[:-missing])
    assert (
        mean_error(read_image(tmp_path / 'a.jpg'), read_image(Image.open(io.BytesIO(content)))) == 0
    )


@pytest.mark.parametrize('options', JPEG_KINDS, ids=str)
def test_a_jpeg_that_lacks_pixels_is_not(tmp_path, options):
    content = encoded(PHOTO, 'JPEG', **options)
    last_scan, last_restart = content.rindex(b'\xff\xda'), content.rfind(b'\xff\xd4')
    for end in (-6, -40, len(content) // 2, last_scan, last_restart if last_restart > 0 else -9):
        (tmp_path / 'a.jpg').write_bytes(content[:end])
        with pytest.raises(ValueError, match='a.jpg: '):
            read_image(tmp_path / 'a.jpg')


def png_claiming(width, height):
    """A tiny PNG whose header gives another size, so only a check of the header can pass."""
    data = encoded(Image.new('L', (1, 1)), 'PNG')
    header = b'IHDR' + struct.pack('>II', width, height) + data[24:29]
    return data[:12] + header + struct.pack('>I', zlib.crc32(header)) + data[33:]


@pytest.mark.parametrize(
    'content, message',
    [
        pytest.param(b'', 'not a photo', id='empty'),
        pytest.param(b'<html>404</html>', 'not a photo', id='text'),
        pytest.param(encoded(PHOTO, 'EPS'), 'not a photo', id='postscript'),
        pytest.param(encoded(PHOTO, 'JPEG')[:1500], 'truncated', id='cut'),
        pytest.param(png_claiming(13_300, 13_300), '175,000,000', id='large'),
        pytest.param(png_claiming(60_000, 60_000), '175,000,000', id='huge'),
        pytest.param(png_claiming(70_000, 2_000), '65,500 a side', id='long'),
        pytest.param(png_claiming(4_100, 100), '40 times', id='thin'),
    ],
)
@pytest.mark.filterwarnings('error')
def test_a_bad_file_is_named_with_the_cause(tmp_path, content, message):
    (tmp_path / 'bad.jpg').write_bytes(content)
    with pytest.raises(ValueError, match=f'bad.jpg: .*{message}'):
        read_image(tmp_path / 'bad.jpg')


@pytest.mark.parametrize(
    'source, message',
    [
        (BGR / 255, 'got float64'),
        (BGR.transpose(2, 0, 1), r'got uint8 \(3, 90, 140\)'),
        (BGR[None], r'got uint8 \(1, 90, 140, 3\)'),
        (BGR[:0], '140 x 0'),
        (None, 'got NoneType'),
    ],
)
def test_bad_arrays(source, message):
    with pytest.raises(ValueError, match=message):
        [read_image(image) for image in list_sources(source)]
