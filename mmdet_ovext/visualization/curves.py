"""Figures of a benchmark's rows: the paper's Figure 3, and AP against the false-positive rate."""

from collections.abc import Iterator, Sequence
from itertools import cycle, groupby

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .style import plot_style, tidy_axes, to_png

SCATTER_TARGET = 0.05
_MARKERS = 'o*^sDvPX<>hpd'  # of a model's rows in order, so a dot has no sinks


def benchmark_plots(rows: Sequence[dict]) -> dict[str, bytes]:
    """Return ``scatter.png`` and ``curve.png`` for the rows of ``benchmark.json``."""
    plots = {}
    with plot_style():
        for name, draw in (('scatter', draw_scatter), ('curve', draw_curves)):
            axes = (figure := Figure((6, 5))).subplots()
            handles = draw(axes, rows)
            tidy_axes(axes, handles, [row['name'] for row in rows])
            plots[f'{name}.png'] = to_png(figure, dpi=130, bbox_inches='tight')
    return plots


def draw_scatter(axes: Axes, rows: Sequence[dict]) -> list:
    """Plot AP at one FPR against plain AP, and return each row's mark.

    A model that absent classes do not trouble lies on the diagonal. A bar is a bootstrap interval.
    """
    key, marks, start, top = f'AP_fpr{SCATTER_TARGET}', [], (0.0, 0.0), 0.01
    for row, style in _styled(rows):
        x, y = point = (row['metrics']['AP'], row['metrics'][key])
        start = start if row['sinks'] else point
        axes.plot(*zip(start, point, strict=True), color=style['color'], linewidth=0.8, alpha=0.5)
        low, high = row['intervals'][key] or (y, y)
        axes.vlines(x, low, high, color=style['color'], linewidth=3, alpha=0.2)
        marks += axes.plot(x, y, linestyle='', zorder=3, **style)
        top = max(top, 1.08 * x, 1.03 * high)
    axes.plot([0, top], [0, top], '--', color='0.6', linewidth=1, zorder=1)
    axes.set(xlim=(0, top), ylim=(0, top), aspect='equal')
    axes.set(xlabel='AP with no threshold', ylabel=f'AP at FPR {SCATTER_TARGET}')
    return marks


def draw_curves(axes: Axes, rows: Sequence[dict]) -> list:
    """Plot AP against the allowed FPR, and return each row's line."""
    lines = []
    for index, (row, style) in enumerate(_styled(rows)):
        curve, dashes = row['curve'], '--' if row['sinks'] else '-'
        lines += axes.plot(
            curve['target'], curve['AP'], dashes, markevery=(1 + index % 6, 6), **style
        )
    axes.set(xscale='log', xlabel='False boxes allowed per negative prompt (FPR)', ylabel='AP')
    axes.xaxis.set_major_formatter('{x:g}')
    axes.margins(x=0)
    axes.set_ylim(0, 1.08 * max(0.01, *(row['metrics']['AP'] for row in rows)))
    return lines


def _styled(rows: Sequence[dict]) -> Iterator[tuple[dict, dict]]:
    """Yield each row with its model's colour and its sink setting's marker."""
    for index, (_, settings) in enumerate(groupby(rows, key=lambda row: row['model'])):
        for row, marker in zip(settings, cycle(_MARKERS)):
            size = 13 if marker == '*' else 8
            yield row, dict(color=f'C{index}', marker=marker, ms=size, markeredgecolor='white')
