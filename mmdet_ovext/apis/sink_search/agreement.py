"""How well a search on a few images predicts a benchmark (Figure 8, left, of the paper)."""

from collections.abc import Sequence

from ...evaluation.correlation import pearson_r
from ...formats import FilePath
from ..inference.inferencer import OVInferencer
from ..inference.probing import Variant, describe_sinks
from ..runs import read_summary

MIN_CANDIDATES = 3  # any two points lie on a line


def benchmark_metrics(
    folder: FilePath, inferencer: OVInferencer, variants: Sequence[Variant]
) -> dict[str, dict]:
    """Return a benchmark's figures for these weights under each of the sink settings that it has.

    No sinks is left out: that one distant point would make any correlation look strong.
    """
    found = {
        describe_sinks(row['sinks']): row['metrics']
        for row in read_summary(folder)['rows']
        if row['sinks']
        and row['sinks'] in variants
        and row['settings']['weights'] == inferencer.fingerprint['weights']
    }
    if len(found) < MIN_CANDIDATES:
        raise ValueError(
            f"{folder} has {len(found)} of the search's candidates for these weights, and "
            f'{MIN_CANDIDATES} are needed: run `ovext benchmark` with the same --model, --sinks, '
            '--sink-init and --sink-discard'
        )
    return found


def measure_agreement(ranking: Sequence[dict], benchmark: dict[str, dict], key: str) -> dict:
    """Pair each candidate's ``key`` in the search with that in :func:`benchmark_metrics`."""
    candidates = [
        dict(sinks=entry['sinks'], search=entry['metrics'][key], benchmark=benchmark[name][key])
        for entry in ranking
        if (name := describe_sinks(entry['sinks'])) in benchmark
    ]
    return dict(
        images=next(iter(benchmark.values()))['images'],
        candidates=candidates,
        pearson_r=pearson_r(*([c[side] for c in candidates] for side in ('search', 'benchmark'))),
    )
