"""The HTML report: ``page.html`` with its style, its script and the figures, as one file."""

import base64
import io
import json
from importlib.resources import files
from string import Template

import numpy as np

from ..boxes import to_picture

THUMBNAIL = 320  # pixels on the long side
SIGNATURE = rb'<title>Background false positives</title>'


def render_page(runs: list[dict], photos: list[str]) -> bytes:
    """Return the page, for runs as ``page.js`` reads them and the thumbnails that they index."""
    html, style, script = (
        files(__name__).joinpath(f'page.{kind}').read_text('utf-8')
        for kind in ('html', 'css', 'js')
    )
    data = json.dumps(dict(runs=runs, photos=photos), separators=(',', ':'), allow_nan=False)
    data = data.replace('<', r'\u003c')  # or a name could end the script element that holds it
    return Template(html).substitute(style=style, script=script, data=data).encode()


def thumbnail(image: np.ndarray) -> str:
    """Return BGR pixels as the data URL of a small JPEG."""
    picture = to_picture(image)
    picture.thumbnail((THUMBNAIL, THUMBNAIL))
    picture.save(file := io.BytesIO(), 'JPEG', quality=75)
    return f'data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}'
