"""The figures of a probing run as text for a terminal."""

from collections.abc import Mapping, Sequence

from terminaltables import AsciiTable

from ..formats.thresholds import format_threshold
from .average_precision import UNDEFINED
from .background_fp import POINTS, SCORE_FLOOR, TARGETS


def format_scores(metrics: Mapping[str, float]) -> str:
    """Lay out the result of ``background_fp_metrics`` for reading."""
    splits = [key.removesuffix('/AP') for key in metrics if key.endswith('/AP')]
    parts = [f'Split {name}: {_format_part(metrics, f"{name}/")}' for name in splits]
    return '\n\n'.join([_format_part(metrics, ''), *parts])


def _format_part(metrics: Mapping[str, float], prefix: str) -> str:
    metrics = {key[len(prefix) :]: metrics[key] for key in metrics if key.startswith(prefix)}
    titles = [*(f'FPR <= {target}' for target in TARGETS), f'score > {SCORE_FLOOR}']
    groups = [key for key in ('APr', 'APc', 'APf') if key in metrics]
    rows = [
        ['operating point', 'AP', *groups, 'threshold', 'FPR', 'false boxes', 'prompts with one']
    ]
    for title, point in zip(titles, POINTS, strict=True):
        aps = [format_ap(metrics[f'{key}_{point}']) for key in ('AP', *groups)]
        threshold, fpr, boxes, share = (
            metrics[f'{name}_{point}'] for name in ('score_thr', 'FPR', 'boxes', 'share')
        )
        rows.append(
            [title, *aps, format_threshold(threshold), f'{fpr:.4f}', f'{boxes:.0f}', f'{share:.2%}']
        )
    table = AsciiTable(rows)
    table.justify_columns = dict.fromkeys(range(1, len(rows[0])), 'right')
    uncut = (f'{key} {format_ap(metrics[key])}' for key in ('AP', 'AP50', 'AP_federated', *groups))
    return f'{format_counts(metrics)}\n{table.table}\nWith no threshold: {", ".join(uncut)}'


def format_ap(ap: float) -> str:
    """Show an AP to three places, as pycocotools does."""
    return 'n/a' if ap == UNDEFINED else f'{ap:.3f}'


def format_interval(bounds: Sequence[float] | None, sign: str = '') -> str:
    """Show an interval. With ``sign='+'`` it is one of a difference."""
    return 'n/a' if bounds is None else ' to '.join(f'{bound:{sign}.3f}' for bound in bounds)


def format_counts(metrics: Mapping[str, float], prefix: str = '') -> str:
    """Say what was scored."""
    images, positives, negatives = (
        metrics[prefix + key] for key in ('images', 'positive_prompts', 'negative_prompts')
    )
    return f'{images:.0f} images, {positives:.0f} positive and {negatives:.0f} negative prompts'
