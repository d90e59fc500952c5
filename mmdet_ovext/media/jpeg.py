"""Read a JPEG that lacks its end marker, provided that it lacks nothing else."""

import io
import re

from PIL import Image

END = b'\xff\xd9'
_MARKER = re.compile(rb'\xff[^\x00\x01\xd0-\xd8\xff]')  # those that a length follows, and the end
_LOOKAHEAD = 16  # bytes; libjpeg reads up to 8 beyond the last code


def open_unterminated(content: bytes) -> Image.Image:
    """Decode the file with two different continuations, which agree only if neither was needed.

    With just the marker appended, libjpeg would fill in whatever is missing with grey.

    Raises:
        OSError: If any of the picture's data is missing.
    """
    if content.endswith(b'\xff'):  # half of the marker, or of a stuffed byte
        content += b'\x00'
    pictures = []
    for filler in (b'\x00', b'\xfe'):
        picture = Image.open(io.BytesIO(content), formats=['JPEG'])
        # Only a progressive file needs the marker, which hides a cut between restart intervals.
        end = END if picture.info.get('progressive') else b''
        if end and not _has_every_scan(content, len(picture.getbands())):
            raise OSError('image file is truncated: its last scans are missing')
        picture = Image.open(io.BytesIO(content + filler * _LOOKAHEAD + end), formats=['JPEG'])
        picture.load()
        pictures.append(picture)
    if pictures[0].tobytes() != pictures[1].tobytes():
        raise OSError('image file is truncated: its last pixels are missing')
    return pictures[0]


def _has_every_scan(content: bytes, components: int) -> bool:
    """Tell whether the scans bring all 64 coefficients of each component to their last bit."""
    finished: set[tuple[int, int]] = set()
    position = 0
    while marker := _MARKER.search(content, position):
        start = marker.end()
        position = start + int.from_bytes(content[start : start + 2], 'big')
        if marker.group() == b'\xff\xda' and start + 8 <= position <= len(content):  # start of scan
            first, last, approximation = content[position - 3 : position]
            if approximation % 16 == 0:
                scanned = content[start + 3 : position - 3 : 2]
                finished.update((c, k) for c in scanned for k in range(first, last + 1))
    return len(finished) == 64 * components
