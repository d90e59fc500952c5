"""What a picture's header tells without its pixels."""

import os
from contextlib import suppress

from PIL import ExifTags, Image

from .images import read_image

_TURNED = (5, 6, 7, 8)  # the EXIF orientations that swap width and height


def upright_size(path: str | os.PathLike) -> tuple[int, int]:
    """Return the width and height of what :func:`read_image` gives, and raise as it does."""
    with suppress(Exception), Image.open(path, formats=('JPEG', 'PNG', 'WEBP', 'BMP')) as image:
        turned = image.getexif().get(ExifTags.Base.Orientation) in _TURNED
        return (image.height, image.width) if turned else image.size
    height, width = read_image(path).shape[:2]  # another format, or a fault to name
    return width, height
