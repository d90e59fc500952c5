"""Histograms of the scores of objects and of background, from a report of ``ovext confidence``."""

import math
import textwrap
from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from .style import SPLIT_COLORS, plot_style, to_png

CLASSES_PER_PAGE = 20
COLUMNS = 5
MISSED_BARS = (-0.17, -0.05)  # where they stand on the axis of scores


def confidence_plots(report: dict) -> dict[str, bytes]:
    """Return PNG files by name: ``overall.png``, then ``novel-1.png``, ``base-1.png`` and so on."""
    with plot_style():
        return {f'{name}.png': to_png(figure, dpi=110) for name, figure in _figures(report)}


def _figures(report: dict) -> Iterator[tuple[str, Figure]]:
    yield 'overall', overall_figure(report)
    classes = next(iter(report['models'].values()))['classes']
    figure = None
    for split in ('novel', 'base'):
        names = [n for n, c in classes.items() if c['split'] == split and c['objects']['count']]
        for page, start in enumerate(range(0, len(names), CLASSES_PER_PAGE), start=1):
            figure = class_figure(report, names[start : start + CLASSES_PER_PAGE], figure)
            yield f'{split}-{page}', figure


def overall_figure(report: dict) -> Figure:
    """One panel per model, with its base objects, novel objects and background boxes."""
    figure, panels = _grid(len(report['models']), (5.2, 3.6))
    for panel, (name, model) in zip(panels, report['models'].items(), strict=True):
        panel.set_title(_wrap(name, 48))
        _draw_background(
            panel, report['bin_edges'], model['background'], SPLIT_COLORS['background']
        )
        groups = [(model[split], SPLIT_COLORS[split]) for split in ('base', 'novel')]
        _draw_objects(panel, report['bin_edges'], groups)
        labels = [
            f'{group}: {model[group]["count"]:,}'
            + (f', mean {model[group]["mean"]:.2f}' if model[group]['count'] else '')
            for group in SPLIT_COLORS
        ]
        lines = [
            _line(color, dashed=group == 'background') for group, color in SPLIT_COLORS.items()
        ]
        panel.legend(lines, labels, loc='upper right', frameon=False)
    return figure


def class_figure(report: dict, names: Sequence[str], last: Figure | None = None) -> Figure:
    """One panel per class, with each model's scores for its objects and its background boxes.

    The ``last`` page is drawn over if it has as many panels: a new one takes most of the time.
    """
    colors = [f'C{index}' for index in range(len(report['models']))]
    fits = last is not None and len(last.axes) == len(names)
    figure = last if last and fits else _class_page(report, len(names), colors)
    for panel, name in zip(figure.axes, names, strict=True):
        for patch in list(panel.patches):
            patch.remove()
        parts = [model['classes'][name] for model in report['models'].values()]
        panel.set_title(_wrap(f'{name} ({parts[0]["objects"]["count"]:,})', 30), fontsize=10, y=1)
        for part, color in zip(parts, colors, strict=True):
            _draw_background(panel, report['bin_edges'], part['background'], color)
        groups = [(part['objects'], color) for part, color in zip(parts, colors, strict=True)]
        _draw_objects(panel, report['bin_edges'], groups)
    return figure


def _class_page(report: dict, count: int, colors: list[str]) -> Figure:
    figure, panels = _grid(count, (3.2, 2.3))
    lines = [*map(_line, colors), _line(SPLIT_COLORS['background'], dashed=True)]
    # The space keeps matplotlib from hiding a name that starts with an underscore.
    labels = [f' {_wrap(name, 30)}' for name in (*report['models'], 'background boxes')]
    columns = min(count, COLUMNS)
    figure.legend(lines, labels, loc='outside upper center', ncols=columns, frameon=False)
    for panel in panels:  # lay the page out once, with room for any title
        panel.set_title('A\nA', fontsize=10, y=1)
    figure.draw_without_rendering()
    figure.set_layout_engine(None)
    return figure


def _grid(count: int, size: tuple[float, float]) -> tuple[Figure, list[Axes]]:
    columns, rows = min(count, COLUMNS), math.ceil(count / COLUMNS)
    figure = Figure((size[0] * columns + 0.4, size[1] * rows + 1), layout='constrained')
    figure.supxlabel('score', fontsize=10)
    figure.supylabel('share (square-root scale)', fontsize=10)
    panels = [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
    for panel in panels:
        # Most background boxes fall in the first bin, and would flatten all else on a linear axis.
        panel.set_yscale('function', functions=(lambda y: np.sqrt(np.abs(y)), np.square))
        panel.set_yticks([0, 0.01, 0.1, 0.25, 0.5, 1], ['0', '1%', '10%', '25%', '50%', '100%'])
        panel.set_xticks([sum(MISSED_BARS) / 2, 0, 0.5, 1], ['missed  ', '  0', '0.5', '1'])
        panel.set(xlim=(MISSED_BARS[0] - 0.03, 1.01), ylim=(0, 1.02))
        panel.spines[['top', 'right']].set_visible(False)
    return figure, panels


def _draw_objects(panel: Axes, edges: list[float], groups: list[tuple[dict, str]]) -> None:
    width = (MISSED_BARS[1] - MISSED_BARS[0]) / len(groups)
    for index, (objects, color) in enumerate(groups):
        panel.stairs(_shares(objects), edges, color=color, fill=True, alpha=0.2)
        panel.stairs(_shares(objects), edges, color=color, linewidth=1.5)
        missed = objects['missed'] / max(objects['count'], 1)
        panel.bar(MISSED_BARS[0] + index * width, missed, width, align='edge', color=color)


def _draw_background(panel: Axes, edges: list[float], boxes: dict, color: str) -> None:
    panel.stairs(_shares(boxes), edges, color=color, linestyle='--')


def _shares(group: dict) -> np.ndarray:
    return np.array(group['histogram']) / max(group['count'], 1)


def _line(color: str, dashed: bool = False) -> Line2D:
    return Line2D([], [], color=color, linestyle='--' if dashed else '-')


def _wrap(text: str, width: int) -> str:
    return textwrap.fill(text, width, max_lines=2, placeholder='…')
