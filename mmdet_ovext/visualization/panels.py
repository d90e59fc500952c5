"""Drawn photos side by side, under a heading for each column (Figure 6 of Ruis et al.)."""

from collections.abc import Sequence

import mmcv
import numpy as np
from mmengine.structures import InstanceData
from PIL import Image, ImageDraw, ImageFont

from .boxes import FONT_FILE, draw_detections

PANEL = 640  # pixels on the long side
GAP = 8
FONT_SIZE = 20


def draw_panel(image: np.ndarray, instances: InstanceData) -> Image.Image:
    """Resize a BGR photo to a panel before its boxes are drawn, so that the text stays legible."""
    height, width = image.shape[:2]
    size = [max(1, round(side * PANEL / max(width, height))) for side in (width, height)]
    scaled = instances.clone()
    scaled.bboxes = instances.bboxes * (PANEL / max(width, height))
    shrinks = max(width, height) > PANEL
    resized = mmcv.imresize(image, tuple(size), interpolation='area' if shrinks else 'bilinear')
    return draw_detections(resized, scaled)


def join_panels(headings: Sequence[str], rows: Sequence[Sequence[Image.Image]]) -> Image.Image:
    """Lay out rows of panels, one under each heading."""
    tops = np.cumsum([2 * FONT_SIZE, *(max(x.height for x in row) + GAP for row in rows)]).tolist()
    sheet = Image.new('RGB', (len(headings) * (PANEL + GAP) + GAP, tops[-1]), 'white')
    draw, font = ImageDraw.Draw(sheet), ImageFont.truetype(FONT_FILE, FONT_SIZE)
    for column, heading in enumerate(headings):
        middle = GAP + column * (PANEL + GAP) + PANEL // 2
        while font.getlength(heading) > PANEL:
            heading = f'{heading[:-2]}…'
        draw.text((middle, FONT_SIZE), heading, fill='black', font=font, anchor='mm')
        for top, row in zip(tops, rows, strict=False):
            sheet.paste(row[column], (middle - row[column].width // 2, top))
    return sheet
