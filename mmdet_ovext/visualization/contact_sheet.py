"""Many photos on one page, each with its unknown boxes and their weights."""

import math
from collections.abc import Sequence

import mmcv
import numpy as np
import torch
from mmengine.structures import InstanceData
from PIL import Image, ImageOps

from .boxes import draw_detections

TILE = 320  # pixels a side
COLUMNS = 6


def draw_tile(image: np.ndarray, boxes: Sequence, weights: Sequence[float]) -> Image.Image:
    """Return a square picture of a photo (BGR) with its boxes (xyxy in its pixels) and weights."""
    small, scale = mmcv.imrescale(image, (TILE, TILE), return_scale=True)
    instances = InstanceData(
        bboxes=torch.tensor(boxes).reshape(-1, 4) * scale,
        scores=torch.tensor(weights),
        labels=torch.arange(len(boxes)),  # a colour each
        label_names=['w'] * len(boxes),
    )
    return ImageOps.pad(draw_detections(small, instances), (TILE, TILE), color='white')


def contact_sheet(tiles: Sequence[Image.Image]) -> Image.Image:
    """Lay tiles out in rows. With none, the sheet is one blank row."""
    rows = max(1, math.ceil(len(tiles) / COLUMNS))
    sheet = Image.new('RGB', (COLUMNS * TILE, rows * TILE), 'white')
    for index, tile in enumerate(tiles):
        row, column = divmod(index, COLUMNS)
        sheet.paste(tile, (column * TILE, row * TILE))
    return sheet
