"""The content of ``benchmark.json`` as the paper's Tables 1 and 2, in Markdown and CSV."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from ..formats.detection_files import as_text
from .average_precision import UNDEFINED
from .background_fp import AP_KEYS, SCORE_FLOOR, TARGETS
from .bootstrap import CONFIDENCE
from .formatting import format_ap, format_counts, format_interval

_HEADS = ('Model', *(f'AP at FPR {t}' for t in TARGETS), f'AP, score > {SCORE_FLOOR}', 'AP')
_SINK_KEYS = ('num_sinks', 'init', 'discard')


def markdown_tables(summary: dict) -> str:
    """Give each split a table of AP and one of intervals, under the notes on the data."""
    rows, notes = summary['rows'], list(summary['notes'])
    if summary['unusable']:
        notes.append(f'Unusable photos, left out of every row: {len(summary["unusable"]):,}.')
    blocks = [f'# {_markdown_text(Path(summary["data"]["ann_file"]).name)}']
    blocks += map(_markdown_text, notes)
    for prefix in _prefixes(summary):
        blocks += [f'## {_markdown_text(prefix[:-1]) or "All prompts"}', ap_table(rows, prefix)]
        if summary['resamples']:
            blocks.append(
                f'{CONFIDENCE:.0%} intervals from {summary["resamples"]:,} resamples of the '
                'images, with those of the gains in brackets:'
            )
            blocks.append(_table([_interval_cells(row, prefix) for row in rows]))
    return '\n\n'.join(blocks) + '\n'


def ap_table(rows: Sequence[dict], prefix: str = '') -> str:
    """Tabulate the AP figures of one split, with gains over no sinks in brackets."""
    counts = format_counts(rows[0]['metrics'], prefix)
    return f'{counts}.\n\n{_table([_ap_cells(row, prefix) for row in rows])}'


def csv_table(summary: dict) -> str:
    """Give each split of each row a line, with every figure unrounded in a column of its own."""
    keys = [key for key in summary['rows'][0]['metrics'] if '/' not in key]
    extras = ('low', 'high', 'gain', 'gain_low', 'gain_high')
    writer = csv.writer(text := io.StringIO())
    writer.writerow(
        ['model', *_SINK_KEYS, 'split', *keys, *(f'{k}_{e}' for k in AP_KEYS for e in extras)]
    )
    for prefix in _prefixes(summary):
        for row in summary['rows']:
            sinks = row['sinks'] or dict(num_sinks=0)
            cells: list = [as_text(row['model']), *map(sinks.get, _SINK_KEYS)]
            cells.append(as_text(prefix[:-1] or 'all'))
            for key in keys:
                value = row['metrics'][prefix + key]
                cells.append(None if key.startswith('AP') and value == UNDEFINED else value)
            for key in (prefix + key for key in AP_KEYS):
                cells += row['intervals'][key] or [None, None]
                cells.append(row.get('gains', {}).get(key))
                cells += row.get('gain_intervals', {}).get(key) or [None, None]
            writer.writerow(cells)
    return text.getvalue()


def _prefixes(summary: dict) -> list[str]:
    keys = summary['rows'][0]['metrics']
    return ['', *(key.removesuffix('AP') for key in keys if key.endswith('/AP'))]


def _ap_cells(row: dict, prefix: str) -> list[str]:
    cells, gains = [_markdown_text(row['name'])], row.get('gains', {})
    for key in (prefix + key for key in AP_KEYS):
        gain = f' ({gains[key]:+.3f})' if key in gains else ''
        cells.append(format_ap(row['metrics'][key]) + gain)
    return cells


def _interval_cells(row: dict, prefix: str) -> list[str]:
    cells, gains = [_markdown_text(row['name'])], row.get('gains', {})
    for key in (prefix + key for key in AP_KEYS):
        gain = f' ({format_interval(row["gain_intervals"][key], "+")})' if key in gains else ''
        cells.append(format_interval(row['intervals'][key]) + gain)
    return cells


def _table(lines: Sequence[Sequence[str]]) -> str:
    """Lay out Markdown that is also easy to read as it is."""
    widths = [max(3, *map(len, column)) for column in zip(_HEADS, *lines, strict=True)]

    def line(cells: Iterable[str]) -> str:
        return '| ' + ' | '.join(map(str.ljust, cells, widths)) + ' |'

    return '\n'.join(map(line, [_HEADS, ['-' * width for width in widths], *lines]))


def _markdown_text(text: str) -> str:
    """Escape markup. An underscore inside a word is none."""
    return re.sub(r'[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])', r'\\\g<0>', ' '.join(text.split()))
