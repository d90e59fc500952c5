"""The look that all plots share."""

import io
import textwrap
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

#: Blue and vermilion of Okabe and Ito's palette, which colour-blind readers tell apart.
SPLIT_COLORS = dict(base='#0072b2', novel='#d55e00', background='#666666')


def plot_style() -> AbstractContextManager:
    """Ignore the user's matplotlibrc, and read no mathtext: a name may hold a ``$``."""
    return matplotlib.style.context(['default', {'text.parse_math': False}])


def tidy_axes(axes: Axes, handles: Sequence, names: Sequence[str]) -> None:
    """Add a faint grid, and a legend to the right. Save with ``bbox_inches='tight'``."""
    axes.grid(color='0.92')
    axes.set_axisbelow(True)
    axes.spines[['top', 'right']].set_visible(False)
    labels = [textwrap.fill(name, 60) for name in names]
    axes.legend(handles, labels, loc=(1.03, 0), frameon=False, handlelength=3, fontsize='small')


def to_png(figure: Figure, **options: Any) -> bytes:
    """Render a figure. The options are those of ``savefig``."""
    figure.savefig(file := io.BytesIO(), format='png', **options)
    return file.getvalue()
