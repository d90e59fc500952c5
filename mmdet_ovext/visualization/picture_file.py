"""A command's single output picture, which replaces no picture of the user's."""

import os
from collections.abc import Iterable
from pathlib import Path

from PIL import ExifTags, Image

from ..storage import atomic_write, check_outputs

FORMATS = {'.png': 'PNG', '.jpg': 'JPEG', '.jpeg': 'JPEG', '.webp': 'WEBP'}


class PictureFile:
    """Checks the path when it is made, so make it before the work.

    Args:
        path: The output. Its suffix chooses the format.
        software: The EXIF tag that marks the command's own pictures.
        inputs: The files that the command reads.
    """

    def __init__(
        self, path: str | os.PathLike, software: str, inputs: Iterable[str | os.PathLike]
    ) -> None:
        self.path, self.software = Path(path), software
        if self.path.suffix.lower() not in FORMATS:
            raise ValueError(f'{path}: the name of the picture must end in {", ".join(FORMATS)}')
        check_outputs({self.path: software.encode()}, inputs)

    def write(self, picture: Image.Image) -> None:
        """Write the picture atomically."""
        (exif := Image.Exif())[ExifTags.Base.Software] = self.software
        with atomic_write(self.path) as file:
            picture.save(file, FORMATS[self.path.suffix.lower()], quality=90, exif=exif)
