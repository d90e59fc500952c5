"""Attention maps over a photo, a tile per head and scale (figures 4 and 7 of Ruis et al.).

Shapes: H heads, and h x w cells of one scale.
"""

import io
import textwrap
from collections.abc import Mapping, Sequence

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, PowerNorm
from matplotlib.figure import Figure
from PIL import Image, ImageOps

from .boxes import to_picture
from .style import plot_style, to_png

Maps = Sequence[np.ndarray]  # for each scale, (H, h, w) shares from 0 to 1

TILE = 128  # pixels on the long side
GAP = 3
DPI = 100
PHOTO_WEIGHT = 0.35  # the rest of a pixel is the colour of its share
SCALE = PowerNorm(0.5, vmin=0, vmax=1)  # a linear one would hide what is left beside sinks
TICKS = (0, 0.01, 0.1, 0.25, 0.5, 0.75, 1)


def draw_attention(
    image: np.ndarray,
    rows: Sequence[Mapping[str, Maps]],
    title: str,
    coverage: tuple[float, float] = (1.0, 1.0),
) -> Image.Image:
    """Return rows of panels on one colour scale, with its legend.

    Args:
        image: BGR pixels, uint8 of shape (height, width, 3).
        rows: For each row, the maps of its panels by their captions. Rows are equally long.
        title: The line above them.
        coverage: The parts of a map's width and height that the photo takes. The rest is padding.
    """
    photo = ImageOps.contain(to_picture(image).convert('L'), (TILE, TILE))
    panels = [
        (*panel, tile_maps(photo, panel[1], coverage)) for row in rows for panel in row.items()
    ]
    height, width = panels[0][2].shape[:2]
    size = len(rows[0]) * max(width / DPI + 0.8, 4), len(rows) * (height / DPI + 0.8) + 1.2

    with plot_style():
        figure = Figure(size, dpi=DPI, layout='constrained')
        figure.suptitle(textwrap.fill(title, round(10 * size[0])))
        grid = figure.subplots(len(rows), len(rows[0]), squeeze=False)
        for axes, panel in zip(grid.flat, panels, strict=True):
            _show_panel(axes, *panel)
        colors = ListedColormap(_blend(0.5, np.linspace(0, 1, 256)))
        figure.colorbar(
            ScalarMappable(SCALE, colors),
            ax=grid,
            location='bottom',
            aspect=50,
            fraction=0.1,
            shrink=min(1, 7 / size[0]),
            pad=0.02,
            ticks=TICKS,
            format='{x:.0%}',
            label="share of a place's attention (square-root scale)",
        )
        return Image.open(io.BytesIO(to_png(figure))).convert('RGB')


def tile_maps(photo: Image.Image, maps: Maps, coverage: tuple[float, float]) -> np.ndarray:
    """Lay each map over a grey photo, heads across and scales down, as RGB from 0 to 1."""
    grey = np.asarray(photo)[..., None] / 255

    def tile(shares: np.ndarray) -> np.ndarray:
        cells = Image.fromarray(shares.astype(np.float32))
        on_photo = 0, 0, coverage[0] * cells.width, coverage[1] * cells.height
        pixels = np.asarray(cells.resize(photo.size, Image.Resampling.NEAREST, on_photo))
        return np.pad(_blend(grey, SCALE(pixels)), ((0, GAP), (0, GAP), (0, 0)), constant_values=1)

    return np.vstack([np.hstack([tile(head) for head in scale]) for scale in maps])


def _blend(grey: np.ndarray | float, levels: np.ndarray) -> np.ndarray:
    colors = matplotlib.colormaps['inferno'](levels)[..., :3]
    return PHOTO_WEIGHT * grey + (1 - PHOTO_WEIGHT) * colors


def _show_panel(axes: Axes, caption: str, maps: Maps, tiles: np.ndarray) -> None:
    heads, scales = len(maps[0]), len(maps)
    mean = np.concatenate([scale.ravel() for scale in maps]).mean()
    aspect = (tiles.shape[0] / scales) / (tiles.shape[1] / heads)
    axes.imshow(tiles, extent=(0, heads, scales, 0), aspect=aspect)
    axes.set_title(f'{caption} (mean {mean:.1%})', fontsize=11)
    axes.set_xticks(np.arange(heads) + 0.5, [f'head {head}' for head in range(heads)])
    axes.set_yticks(np.arange(scales) + 0.5, [f'{m.shape[2]}×{m.shape[1]}' for m in maps])
    axes.tick_params(length=0, labelsize=8)
    axes.spines[:].set_visible(False)
