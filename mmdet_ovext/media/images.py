"""Turn files, PIL images and arrays into upright 8-bit BGR pixels."""

import io
import os
import warnings
from functools import cache
from typing import BinaryIO

import cv2
import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from .depth import to_eight_bits
from .jpeg import open_unterminated

pillow_heif.register_heif_opener()

ImageSource = str | os.PathLike | np.ndarray | Image.Image

# Most are TIFF files, in which Pillow would find only the thumbnail.
RAW_SUFFIXES = (
    *('.dng', '.cr2', '.cr3', '.crw', '.nef', '.nrw', '.arw', '.sr2', '.srf', '.raf', '.orf'),
    *('.rw2', '.rwl', '.pef', '.srw', '.x3f', '.3fr', '.iiq', '.erf', '.kdc', '.mrw', '.gpr'),
)
SUFFIXES = (
    *('.jpg', '.jpeg', '.jpe', '.jfif', '.mpo', '.png', '.apng', '.webp', '.tif', '.tiff'),
    *('.heic', '.heif', '.hif', '.avif', '.jp2', '.j2k', '.jpf', '.jpx', '.bmp', '.gif'),
    *('.ppm', '.pgm', '.pbm', '.pnm', '.pfm', '.tga', '.pcx', '.qoi', '.psd'),
    *('.jxl', '.jxr', '.exr', '.dcm', *RAW_SUFFIXES),  # unread: reported, not passed over
)
MAX_PIXELS = 175_000_000  # just under the size that Pillow refuses
MAX_SIDE = 65_500  # the most that a JPEG holds
MAX_ASPECT = 40  # a thinner strip, once resized, gives Grounding DINO fewer tokens than queries


def read_image(source: ImageSource) -> np.ndarray:
    """Return the image as a viewer shows it: upright, with any transparency over white.

    Args:
        source: A file, a PIL image, or a uint8 or uint16 array that is grey (H, W), BGR
            (H, W, 3) or BGRA (H, W, 4). A grey array may also be signed or floating-point.

    Returns:
        BGR pixels, uint8 of shape (H, W, 3).

    Raises:
        ValueError: If the source cannot be decoded or is over a size limit.
    """
    if isinstance(source, np.ndarray):
        if source.dtype == np.uint8 and source.shape[2:] == (3,):  # a camera's frame
            check_size(source.shape[1], source.shape[0])
            return source.copy()
        return _pixels(_from_array(source))
    if isinstance(source, Image.Image):
        return _pixels(source)
    if not isinstance(source, str | os.PathLike):
        raise ValueError(
            f'an image must be a path, a NumPy array or a PIL image, got {type(source).__name__}'
        )
    try:
        with open(source, 'rb') as file:
            return _read_file(file, source)
    except OSError as error:
        raise ValueError(f'{source}: {error.strerror}') from error


def decode_image(content: bytes, name: str | os.PathLike) -> np.ndarray:
    """Do as :func:`read_image` for the bytes of the file ``name``."""
    return _read_file(io.BytesIO(content), name)


def _read_file(file: BinaryIO, name: str | os.PathLike) -> np.ndarray:
    if os.path.splitext(name)[1].lower() in RAW_SUFFIXES:
        raise ValueError(f'{name}: a camera RAW file cannot be read; export it as JPEG or TIFF')
    try:
        with warnings.catch_warnings():
            warnings.simplefilter('ignore', Image.DecompressionBombWarning)
            return _pixels(_decode(file))
    except UnidentifiedImageError as error:
        raise ValueError(f'{name}: not a photo in a format that can be read') from error
    except Image.DecompressionBombError as error:
        raise ValueError(f'{name}: over the limit of {MAX_PIXELS:,} pixels') from error
    except Exception as error:  # Pillow's decoders raise many types on a damaged file
        raise ValueError(f'{name}: {error}') from error


@cache
def _formats() -> list[str]:
    """Photo formats only: Pillow would hand a PostScript file to Ghostscript, whatever its name."""
    names = (name for suffix, name in Image.registered_extensions().items() if suffix in SUFFIXES)
    return [name for name in dict.fromkeys(names) if name in Image.OPEN]


def _decode(file: BinaryIO) -> Image.Image:
    try:
        image = Image.open(file, formats=_formats())
    except UnidentifiedImageError:
        if not (size := _tiff_size(file)):
            raise
        check_size(*size)
        return _decode_deep(file)  # Pillow has no mode for float64, or for signed or float colour
    check_size(*image.size)  # from the header, before anything is decoded
    if image.mode == 'RGB' and image.format in ('PNG', 'TIFF') and ';16' in str(image.tile[0]):
        return _decode_deep(file)  # Pillow keeps only the top byte of 16-bit colour
    try:
        image.load()
    except OSError as error:
        if image.format != 'JPEG' or 'truncated' not in str(error):
            raise
        file.seek(0)
        return open_unterminated(file.read())
    return image


def _tiff_size(file: BinaryIO) -> tuple[int, int] | None:
    file.seek(0)
    if file.read(4) not in (b'II*\0', b'MM\0*'):
        return None
    file.seek(0)
    tags = Image.Exif()
    tags.load_from_fp(file)
    width, height = tags.get(ExifTags.Base.ImageWidth), tags.get(ExifTags.Base.ImageLength)
    return (width, height) if width and height else None


def _decode_deep(file: BinaryIO) -> Image.Image:
    """Decode with OpenCV, which keeps the depth and applies the EXIF orientation itself."""
    file.seek(0)
    content = np.frombuffer(file.read(), np.uint8)
    pixels = cv2.imdecode(content, cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
    if pixels is None:
        raise ValueError('its pixels cannot be decoded')
    return _from_array(pixels if pixels.dtype == np.uint8 else to_eight_bits(pixels))


def _from_array(array: np.ndarray) -> Image.Image:
    grey = array.ndim >= 2 and array.shape[2:] in ((), (1,)) and array.dtype.kind in 'uif'
    colour = array.shape[2:] in ((3,), (4,)) and array.dtype in (np.uint8, np.uint16)
    if not (grey or colour):
        raise ValueError(
            'an image array must be grey (H, W), or uint8 or uint16 BGR (H, W, 3) or BGRA '
            f'(H, W, 4); got {array.dtype} {array.shape}'
        )
    check_size(array.shape[1], array.shape[0])
    array = np.atleast_3d(array)
    if array.dtype != np.uint8:
        alpha = (array[..., 3:] / 256).astype(np.uint8)  # may have no channel
        array = np.dstack([to_eight_bits(array[..., :3]), alpha])
    channels = array.shape[2]
    return Image.fromarray(array[..., 0] if channels == 1 else array[..., [2, 1, 0, 3][:channels]])


def _pixels(image: Image.Image) -> np.ndarray:
    check_size(*image.size)
    image.load()  # a PNG may state its orientation after the pixels
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:  # or it would make a copy
        image = ImageOps.exif_transpose(image)
    if image.mode[0] in 'IF':  # deep grey, which convert() would clip
        image = _from_array(np.asarray(image))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new('RGBA', image.size, 'white'), image.convert('RGBA'))
    rgb = np.asarray(image if image.mode == 'RGB' else image.convert('RGB'))
    return cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR)


def check_size(width: int, height: int) -> None:
    """Refuse an image or a frame that is outside the limits."""
    short, long = sorted((width, height))
    if short * long > MAX_PIXELS or long > MAX_SIDE or not 0 < long <= MAX_ASPECT * short:
        raise ValueError(
            f'an image of {width} x {height} is outside the limits: 1 to {MAX_PIXELS:,} pixels, '
            f'{MAX_SIDE:,} a side, {MAX_ASPECT} times as long as wide'
        )
