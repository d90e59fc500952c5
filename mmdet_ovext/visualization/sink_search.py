"""The two plots of Figure 8 of Ruis et al., from the content of ``search.json``."""

from collections import defaultdict
from collections.abc import Iterable

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .style import plot_style, tidy_axes, to_png

COUNTS_PLOT, AGREEMENT_PLOT = 'counts.png', 'agreement.png'
_RULE_STYLES = dict(argmax=('o', '-'), pair=('s', '--'), joint=('^', ':'))  # marker, line


def search_plots(summary: dict) -> dict[str, bytes]:
    """Return PNG files by name. The second needs a search that was compared with a benchmark."""
    drawers = {COUNTS_PLOT: draw_counts}
    if 'agreement' in summary:
        drawers[AGREEMENT_PLOT] = draw_agreement
    plots = {}
    with plot_style():
        for name, draw in drawers.items():
            draw((figure := Figure((6, 4.5))).subplots(), summary)
            plots[name] = to_png(figure, dpi=130, bbox_inches='tight')
    return plots


def draw_counts(axes: Axes, summary: dict) -> None:
    """Plot AP against the number of sinks: a line per initialisation and rule, from no sinks."""
    key, ranking = f'AP_fpr{summary["fpr"]}', summary['ranking']
    [start] = [(0, entry['metrics'][key]) for entry in ranking if not entry['sinks']]
    series = _by_kind(entry for entry in ranking if entry['sinks'])
    lines, counts = [], {0}
    for kind, entries in series.items():
        points = [start, *((e['sinks']['num_sinks'], e['metrics'][key]) for e in entries)]
        lines += axes.plot(*zip(*points, strict=True), **_style(kind, summary))
        counts.update(count for count, _ in points)
    axes.set(xticks=sorted(counts), xlabel='Number of sinks', ylabel=f'AP at FPR {summary["fpr"]}')
    axes.set_title(f'{ranking[0]["metrics"]["images"]:,} images', fontsize=10)
    tidy_axes(axes, lines, [', '.join(kind) for kind in series])


def draw_agreement(axes: Axes, summary: dict) -> None:
    """Plot each candidate's AP in the benchmark against its AP in the search."""
    agreement, marks = summary['agreement'], []
    series = _by_kind(agreement['candidates'])
    for kind, entries in series.items():
        points = [(entry['search'], entry['benchmark']) for entry in entries]
        style: dict = dict(_style(kind, summary), ls='', ms=8)
        marks += axes.plot(*zip(*points, strict=True), **style)
        for entry, point in zip(entries, points, strict=True):
            count = str(entry['sinks']['num_sinks'])
            axes.annotate(count, point, (5, 4), textcoords='offset points', fontsize='x-small')
    figure, images = f'AP at FPR {summary["fpr"]}', summary['ranking'][0]['metrics']['images']
    axes.set_xlabel(f'{figure} in the search ({images:,} images)')
    axes.set_ylabel(f'{figure} in the benchmark ({agreement["images"]:,} images)')
    r = 'undefined' if agreement['pearson_r'] is None else f'{agreement["pearson_r"]:.2f}'
    axes.set_title(f'Pearson r: {r}. Beside each point is its number of sinks.', fontsize=10)
    axes.margins(0.08)
    tidy_axes(axes, marks, [', '.join(kind) for kind in series])


def _by_kind(entries: Iterable[dict]) -> dict[tuple[str, str], list[dict]]:
    """Group candidates by initialisation and discard rule, each group by rising count."""
    groups = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: entry['sinks']['num_sinks']):
        groups[entry['sinks']['init'], entry['sinks']['discard']].append(entry)
    return dict(sorted(groups.items()))


def _style(kind: tuple[str, str], summary: dict) -> dict:
    """An initialisation has the same colour in both plots."""
    inits = sorted({entry['sinks']['init'] for entry in summary['ranking'] if entry['sinks']})
    marker, line = _RULE_STYLES[kind[1]]
    return dict(color=f'C{inits.index(kind[0])}', marker=marker, ls=line, ms=5)
