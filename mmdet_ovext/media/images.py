"""Turn files, PIL images and arrays into upright 8-bit BGR pixels."""

import io
import os
import warnings

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

ImageSource = str | os.PathLike | np.ndarray | Image.Image

# HEIC needs a Pillow plug-in. It is listed so that such photos are reported, not passed over.
SUFFIXES = (
    *('.jpg', '.jpeg', '.jfif', '.png', '.webp', '.tif', '.tiff'),
    *('.bmp', '.gif', '.ppm', '.pgm', '.avif', '.heic'),
)
MAX_PIXELS = 175_000_000  # just under the size that Pillow refuses
MAX_SIDE = 65_500  # the most that a JPEG holds
MAX_ASPECT = 40  # a thinner strip, once resized, gives Grounding DINO fewer tokens than queries


def read_image(source: ImageSource) -> np.ndarray:
    """Return the image as a viewer shows it: upright, with any transparency over white.

    Args:
        source: A file, a PIL image, or a uint8 or uint16 array that is grey (H, W), BGR
            (H, W, 3) or BGRA (H, W, 4).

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
    return _read_file(source, source)


def decode_image(content: bytes, name: str | os.PathLike) -> np.ndarray:
    """Do as :func:`read_image` for the bytes of a file. ``name`` is for error messages."""
    return _read_file(io.BytesIO(content), name)


def _read_file(file: str | os.PathLike | io.BytesIO, source: str | os.PathLike) -> np.ndarray:
    # Photo formats only: Pillow would hand a PostScript file to Ghostscript, whatever its name.
    formats = [name for suffix, name in Image.registered_extensions().items() if suffix in SUFFIXES]
    try:
        with warnings.catch_warnings():
            warnings.simplefilter('ignore', Image.DecompressionBombWarning)
            with Image.open(file, formats=formats) as image:
                return _pixels(image)
    except UnidentifiedImageError as error:
        raise ValueError(f'{source}: not a photo in a format that can be read') from error
    except Image.DecompressionBombError as error:
        raise ValueError(f'{source}: over the limit of {MAX_PIXELS:,} pixels') from error
    except Exception as error:  # Pillow's decoders raise many types on a damaged file
        raise ValueError(f'{source}: {error}') from error


def _from_array(array: np.ndarray) -> Image.Image:
    if (
        array.dtype not in (np.uint8, np.uint16)
        or array.ndim < 2
        or array.shape[2:] not in ((), (1,), (3,), (4,))
    ):
        raise ValueError(
            'an image array must be uint8 or uint16, and grey (H, W), BGR (H, W, 3) or BGRA '
            f'(H, W, 4); got {array.dtype} {array.shape}'
        )
    if array.dtype == np.uint16:
        array = (array >> 8).astype(np.uint8)
    array = np.atleast_3d(array)
    channels = array.shape[2]
    return Image.fromarray(array[..., 0] if channels == 1 else array[..., [2, 1, 0, 3][:channels]])


def _pixels(image: Image.Image) -> np.ndarray:
    check_size(*image.size)  # from the header, before anything is decoded
    if image.mode in ('I', 'F') and (image.mode, image.format) != ('I', 'PPM'):
        raise ValueError('32-bit pixels have no fixed range; convert the image to 8 or 16 bits')
    image.load()  # a PNG may state its orientation after the pixels
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:  # or it would make a copy
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith('I'):  # 16-bit grey, which convert() would clip instead of scaling
        image = _from_array(np.asarray(image).astype(np.uint16))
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
