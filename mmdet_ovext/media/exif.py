"""When a photo was taken, and which photos form a burst."""

import os
import re
import warnings
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from PIL import ExifTags, Image

BURST_GAP = 60  # seconds

_FORMATS = ('JPEG', 'TIFF', 'PNG', 'WEBP', 'HEIF', 'AVIF')
# Not DateTime, which editors set to the time of the edit.
_TAGS = (ExifTags.Base.DateTimeOriginal, ExifTags.Base.DateTimeDigitized)
_TIME = re.compile(r'\s*(\d{4})' + r'\D+(\d\d?)' * 5)


def capture_time(path: str | os.PathLike) -> datetime | None:
    """Return the time on the camera's clock, or None if the file has no valid one."""
    if not os.path.isfile(path):  # a pipe can be read only once
        return None
    tags: dict = {}
    with suppress(Exception), warnings.catch_warnings():  # reading the pixels names any fault
        warnings.simplefilter('ignore')
        with Image.open(path, formats=_FORMATS) as image:
            exif = image.getexif()
            tags = {**exif, **exif.get_ifd(ExifTags.IFD.Exif)}
    for tag in _TAGS:
        if match := _TIME.match(str(tags.get(tag))):
            with suppress(ValueError):  # a clock that was never set gives zeros
                return datetime.strptime(' '.join(match.groups()), '%Y %m %d %H %M %S')
    return None


def group_bursts(times: Mapping[Path, datetime]) -> list[list[Path]]:
    """Group the photos of each folder that follow one another within ``BURST_GAP``."""
    bursts: list[list[Path]] = []
    for path in sorted(times, key=lambda path: (path.parent, times[path], path)):
        last = bursts[-1][-1] if bursts else None
        if last and last.parent == path.parent and is_burst(times[last], times[path]):
            bursts[-1].append(path)
        else:
            bursts.append([path])
    return bursts


def is_burst(one: datetime, other: datetime) -> bool:
    """Tell whether two capture times are at most ``BURST_GAP`` apart."""
    return abs((other - one).total_seconds()) <= BURST_GAP
