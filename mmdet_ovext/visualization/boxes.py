"""Draw named boxes on a photo, with lines and text in proportion to its size."""

import colorsys
import io
import math
from pathlib import Path

import cv2
import matplotlib
import numpy as np
from mmengine.structures import InstanceData
from PIL import Image, ImageDraw, ImageFont

Rectangle = tuple[float, float, float, float]

FONT_FILE = Path(matplotlib.get_data_path(), 'fonts', 'ttf', 'DejaVuSans.ttf')
MIN_SIDE = 256  # a smaller picture has no room for legible text, so it is enlarged
MIN_FONT_SIZE = 12
MAX_NAME_LENGTH = 40


def class_color(label: int) -> tuple[int, ...]:
    """Return a light RGB colour; steps of the golden ratio keep neighbouring labels apart."""
    hue = (0.33 + 0.618034 * label) % 1
    return tuple(round(255 * channel) for channel in colorsys.hsv_to_rgb(hue, 0.65, 1))


def draw_detections(image: np.ndarray, instances: InstanceData) -> Image.Image:
    """Return a copy of the photo with each box, its name and its score.

    Args:
        image: BGR pixels, uint8 of shape (H, W, 3).
        instances: ``bboxes``, ``scores``, ``labels`` and ``label_names``, best first.

    Returns:
        An RGB picture of the photo's size, or a whole multiple of it if that is under
        ``MIN_SIDE`` both ways.
    """
    picture = to_picture(image)
    zoom = math.ceil(MIN_SIDE / max(picture.size))
    if zoom > 1:
        picture = picture.resize((zoom * picture.width, zoom * picture.height))
    font_size = max(MIN_FONT_SIZE, round(math.sqrt(picture.width * picture.height) / 36))
    font = ImageFont.truetype(FONT_FILE, font_size)
    pad = round(font_size / 6)
    draw = ImageDraw.Draw(picture)

    boxes = (instances.bboxes * zoom).tolist()
    colors = [class_color(label) for label in instances.labels.tolist()]
    texts = [
        _tag_text(name, score, font, picture.width - 2 * pad)
        for name, score in zip(instances.label_names, instances.scores.tolist(), strict=True)
    ]
    tags: list[Rectangle] = []
    for box, text in zip(boxes, texts, strict=True):
        size = font.getlength(text) + 2 * pad, sum(font.getmetrics()) + pad
        tags.append(_place_tag(box, size, picture.size, taken=tags))

    # Worst first, and tags last, so that nothing covers the best detection's name.
    for index in reversed(range(len(boxes))):
        draw.rectangle(boxes[index], outline=colors[index], width=pad)
    for index in reversed(range(len(boxes))):
        left, top = tags[index][:2]
        draw.rectangle(tags[index], fill=colors[index])
        draw.text((left + pad, top + pad // 2), texts[index], fill='black', font=font)
    return picture


def to_picture(image: np.ndarray) -> Image.Image:
    """Turn BGR pixels into a picture. Reversing the axis in NumPy is several times slower."""
    return Image.fromarray(cv2.cvtColor(image, cv2.COLOR_BGR2RGB))


def to_jpeg(picture: Image.Image) -> bytes:
    """Encode a drawn picture, finely enough for its text."""
    picture.save(jpeg := io.BytesIO(), 'JPEG', quality=90)
    return jpeg.getvalue()


def _tag_text(name: str, score: float, font: ImageFont.FreeTypeFont, room: float) -> str:
    """Put the name and score on one line, cutting the name short until they fit."""
    name = ' '.join(name.split())
    for length in range(min(len(name), MAX_NAME_LENGTH), 0, -1):
        text = f'{name[:length]}{"…" if length < len(name) else ""} {score:.2f}'
        if font.getlength(text) <= room:
            break
    return text


def _place_tag(
    box: Rectangle, size: tuple[float, float], bounds: tuple[int, int], taken: list[Rectangle]
) -> Rectangle:
    """Return the first free place from above the box's corner downwards, inside the picture."""
    width, height = size
    left = max(0, min(box[0], bounds[0] - width))
    tops = [max(0, min(box[1] + row * height, bounds[1] - height)) for row in range(-1, 4)]
    places = [(left, top, left + width, top + height) for top in tops]
    free = (place for place in places if not any(_overlap(place, tag) for tag in taken))
    return next(free, places[0])


def _overlap(a: Rectangle, b: Rectangle) -> bool:
    return min(a[2], b[2]) - max(a[0], b[0]) > 1 and min(a[3], b[3]) - max(a[1], b[1]) > 1
