"""Figures of a benchmark's rows: the paper's Figure 3, and AP against the false-positive rate."""

import io
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

SCATTER_TARGET = 0.05
_MARKERS = ('*', '^', 's', 'D', 'v', 'P', 'X')  # of a model's sink settings, in order
_DASHES = ('--', ':', '-.', (0, (6, 1.5, 1, 1.5, 1, 1.5)), (0, (9, 3)))


def benchmark_plots(rows: Sequence[dict]) -> dict[str, bytes]:
    """Return ``scatter.png`` and ``curve.png`` for the rows of ``benchmark.json``."""
    plots = {}
    with matplotlib.style.context(['default', {'text.parse_math': False}]):  # names may hold a $
        for name, draw in (('scatter', draw_scatter), ('curve', draw_curves)):
            axes = (figure := Figure((6, 5))).subplots()
            handles = draw(axes, rows)
            axes.grid(color='0.92')
            axes.set_axisbelow(True)
            axes.spines[['top', 'right']].set_visible(False)
            names = [textwrap.fill(row['name'], 48) for row in rows]
            axes.legend(
                handles, names, loc=(1.03, 0), frameon=False, handlelength=3, fontsize='small'
            )
            figure.savefig(file := io.BytesIO(), format='png', dpi=130, bbox_inches='tight')
            plots[f'{name}.png'] = file.getvalue()
    return plots


def draw_scatter(axes: Axes, rows: Sequence[dict]) -> list:
    """Plot AP at one FPR against plain AP, and return each row's mark.

    A model that absent classes do not trouble lies on the diagonal.
    """
    key, marks, start = f'AP_fpr{SCATTER_TARGET}', [], (0.0, 0.0)
    for row, color, setting in _styled(rows):
        x, y = point = (row['metrics']['AP'], row['metrics'][key])
        if setting is None:
            start, marker = point, 'o'
        else:
            marker = _MARKERS[setting % len(_MARKERS)]
            axes.plot(*zip(start, point, strict=True), color=color, linewidth=0.8, alpha=0.5)
        if bounds := row['intervals'][key]:
            axes.vlines(x, *bounds, color=color, linewidth=3, alpha=0.2)
        size = 13 if marker == '*' else 7
        marks += axes.plot(x, y, marker, color=color, markersize=size, markeredgecolor='white')
    top = 1.12 * max(0.01, *(row['metrics']['AP'] for row in rows))
    axes.plot([0, top], [0, top], '--', color='0.6', linewidth=1, zorder=1)
    axes.set(xlim=(0, top), ylim=(0, top), aspect='equal')
    axes.set(xlabel='AP with no threshold', ylabel=f'AP at FPR {SCATTER_TARGET}')
    return marks


def draw_curves(axes: Axes, rows: Sequence[dict]) -> list:
    """Plot AP against the allowed FPR, and return each row's line."""
    lines = []
    for row, color, setting in _styled(rows):
        dashes = '-' if setting is None else _DASHES[setting % len(_DASHES)]
        lines += axes.plot(
            row['curve']['target'], row['curve']['AP'], linestyle=dashes, color=color
        )
    axes.set(xscale='log', xlabel='False boxes allowed per negative prompt (FPR)', ylabel='AP')
    axes.xaxis.set_major_formatter('{x:g}')
    axes.margins(x=0)
    axes.set_ylim(0, 1.08 * max(0.01, *(row['metrics']['AP'] for row in rows)))
    return lines


def _styled(rows: Sequence[dict]) -> Iterator[tuple[dict, str, int | None]]:
    """Yield each row with its model's colour and the index of its sink setting, if it has one."""
    models = list(dict.fromkeys(row['model'] for row in rows))
    settings: Counter[str] = Counter()
    for row in rows:
        color = f'C{models.index(row["model"])}'
        yield row, color, settings[row['model']] if row['sinks'] else None
        settings[row['model']] += bool(row['sinks'])
