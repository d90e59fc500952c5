"""Choose a model's attention sinks on a few labelled images (sections 5 and 6 of the paper)."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from terminaltables import AsciiTable
from tqdm import tqdm

from ...datasets.transforms.sink_prompt import DISCARD_RULES
from ...evaluation.background_fp import AP_KEYS, TARGETS, background_fp_metrics
from ...evaluation.bootstrap import (
    CONFIDENCE,
    RESAMPLES,
    bootstrap_ap,
    check_resamples,
    interval,
    lucky_gain,
)
from ...evaluation.formatting import format_counts, format_interval
from ...evaluation.matching import GroundTruth
from ...formats import FilePath, ProbeSet, ProbeSource
from ...storage import (
    JOURNAL_SIGNATURE,
    PictureFolder,
    Signature,
    check_outputs,
    is_in_ledger,
    write_together,
)
from ...visualization.sink_search import AGREEMENT_PLOT, COUNTS_PLOT, search_plots
from ..inference.inferencer import OVInferencer
from ..inference.loop import open_journal
from ..inference.probing import (
    Variant,
    answer_probes,
    describe_sinks,
    journal_settings,
    sink_variants,
    stored_answers,
    takes_sinks,
)
from ..model_index import resolve_model
from ..scoring import open_probe_set
from .agreement import benchmark_metrics, measure_agreement
from .config import check_inheritable, config_files, sink_config

FORMAT_VERSION = 1
IMAGES, PROMPTS = 64, 2  # the paper's sample: images, and prompts of each kind per image
COUNTS = (8, 16, 24, 32)
INITS = ('random', 'mean', 'brackets')
CONFIG, SUMMARY, JOURNAL, LEDGER = 'sinks.py', 'search.json', 'answers.journal', '.ovext-search'
_SIGNATURES: dict[str, Signature] = {
    CONFIG: rb'\A# Written by `ovext search-sinks`',
    SUMMARY: rb'\A{"format_version": \d+, "model": ".*, "fpr": ',
    JOURNAL: JOURNAL_SIGNATURE,
}


def search_sinks(
    model: FilePath,
    source: ProbeSource,
    out_dir: FilePath,
    *,
    weights: FilePath | None = None,
    sinks: Sequence[int] = (),
    sink_inits: Sequence[str] = (),
    sink_discards: Sequence[str] = (),
    fpr: float = 0.05,
    resamples: int = RESAMPLES,
    benchmark: FilePath | None = None,
    **model_options: Any,
) -> dict:
    """Rank sink settings, and none at all, by AP at one FPR, and write the best as a config.

    Answers are stored under ``out_dir`` as they come, so the same call continues after a kill.

    Args:
        model: A name or a config.
        source: The data. Where it sets no limit, the paper's 64 images with two positive and two
            negative prompts each are drawn.
        out_dir: Receives ``sinks.py``, ``search.json``, the journal and the plots.
        weights: By default the model's own.
        sinks: Numbers of sinks to try; by default ``COUNTS``.
        sink_inits: Initialisations to try; by default the paper's three.
        sink_discards: Discard rules to try; by default all.
        fpr: The target at which candidates are compared: one of ``TARGETS``.
        resamples: Bootstrap resamples of the images.
        benchmark: The folder of an ``ovext benchmark`` of this model on other images, with three or
            more of the candidates. Their AP there is compared with the search's, and plays no part
            in the ranking.
        **model_options: ``device`` and ``precision``, as for ``OVInferencer``.

    Returns:
        The content of ``search.json``, for :func:`format_search`.

    Raises:
        ValueError: The model takes no sinks, the sample has no object or no negative prompt, or
            ``out_dir`` has answers for other settings.
    """
    if fpr not in TARGETS:
        raise ValueError(f'fpr must be one of {TARGETS}, got {fpr!r}')
    check_resamples(resamples, least=100)
    folder, spec = Path(out_dir), resolve_model(model, weights)
    data = _draw_sample(source)
    truth = GroundTruth(data.dataset)
    _require_object(data, truth)
    inputs = [*source.files(), *config_files(spec), spec.weights]
    plots = [COUNTS_PLOT, *([AGREEMENT_PLOT] if benchmark else [])]
    signatures = _SIGNATURES | dict.fromkeys(plots, partial(is_in_ledger, folder / LEDGER))
    check_outputs({folder / name: signature for name, signature in signatures.items()}, inputs)

    inferencer = OVInferencer(model, weights, **model_options)
    if not takes_sinks(inferencer):
        raise ValueError(f'{model} cannot take attention sinks')
    check_inheritable(spec)
    choices = (sorted(sinks or COUNTS), sink_inits or INITS, sink_discards or DISCARD_RULES)
    variants = sink_variants(inferencer, *choices)
    if len(variants) < 2:
        raise ValueError('there is nothing to search: give a number of sinks above 0')
    elsewhere = benchmark_metrics(benchmark, inferencer, variants) if benchmark else None

    metrics, samples, key = [], [], f'AP_fpr{fpr}'
    with open_journal(folder / JOURNAL, journal_settings(inferencer, variants, data)) as journal:
        unusable = answer_probes(inferencer, variants, data, journal)
        data = data.without(unusable)
        _require_object(data, truth)
        for variant in tqdm(variants, 'scoring', unit='candidate', leave=False, disable=None):
            answers = list(stored_answers(journal, variant, data))
            metrics.append(background_fp_metrics(answers, truth))
            samples.append(bootstrap_ap(answers, truth, resamples)[:, AP_KEYS.index(key)])

    summary = dict(
        format_version=FORMAT_VERSION,
        model=str(model),
        data=data.source.to_json(),
        unusable=[dict(image_id=i, problem=unusable[i]) for i in sorted(unusable)],
        fpr=fpr,
        resamples=resamples,
        **rank_candidates(variants, metrics, np.column_stack(samples), key),
    )
    if elsewhere:
        summary['agreement'] = measure_agreement(summary['ranking'], elsewhere, key)
    config = sink_config(spec, summary['ranking'][0]['sinks'], _verdict(summary))
    write_together({folder / SUMMARY: [json.dumps(summary), '\n'], folder / CONFIG: [config]})
    pictures = PictureFolder(folder / LEDGER, '*.png')
    for name, png in search_plots(summary).items():
        pictures.write(name, png)
    pictures.remove_stale()
    return summary


def rank_candidates(
    variants: Sequence[Variant], metrics: Sequence[dict], samples: np.ndarray, key: str
) -> dict:
    """Order candidates by ``key``, and weigh the winner's lead. A tie goes to the earlier.

    Args:
        variants: The candidates, no sinks first.
        metrics: Each one's figures.
        samples: (resamples, candidates) values of ``key``.
        key: The figure to go by.
    """
    scores = np.array([figures[key] for figures in metrics])
    order = np.argsort(-scores.round(9), kind='stable')
    ranking = []
    for index in order:
        lead = interval(samples[:, order[0]] - samples[:, index])
        entry = dict(sinks=variants[index], metrics=metrics[index], lead_interval=lead)
        ranking.append(dict(entry, within_noise=lead is None or lead[0] <= 1e-9))
    gains = scores - scores[0]
    luck = lucky_gain(gains, samples - samples[:, :1])
    return dict(ranking=ranking, gain=float(gains[order[0]]), gain_by_luck=luck)


def format_search(summary: dict) -> str:
    """Lay out the ranking and the verdict of :func:`search_sinks`."""
    key, best = f'AP_fpr{summary["fpr"]}', summary['ranking'][0]['metrics']
    heads = ['', 'candidate', f'AP at FPR {summary["fpr"]}', 'AP', "winner's lead"]
    rows = [[*heads, f'{CONFIDENCE:.0%} interval', '']]
    for place, entry in enumerate(summary['ranking'], start=1):
        figures = entry['metrics']
        cells = [str(place), describe_sinks(entry['sinks'])]
        cells += [f'{figures[key]:.3f}', f'{figures["AP"]:.3f}']
        lead = [f'{best[key] - figures[key]:.3f}', format_interval(entry['lead_interval'], '+')]
        lead.append('within noise' if entry['within_noise'] else '')
        rows.append(cells + (lead if place > 1 else [''] * len(lead)))
    return '\n'.join([format_counts(best), AsciiTable(rows).table, *_verdict(summary)])


def _verdict(summary: dict) -> list[str]:
    winner, *others = summary['ranking']
    score = winner['metrics'][f'AP_fpr{summary["fpr"]}']
    lines = [f'Best: {describe_sinks(winner["sinks"])}, AP {score:.3f} at FPR {summary["fpr"]}.']
    if close := sum(entry['within_noise'] for entry in others):
        lines.append(f'Its lead over {close} of the {len(others)} others is within noise.')
    else:
        lines.append('Its lead over every other candidate is beyond noise.')
    if winner['sinks']:
        gain, luck = summary['gain'], summary['gain_by_luck']
        side = 'beyond' if gain > luck else 'within'
        lines.append(
            f'Its gain over no sinks, {gain:.3f}, is {side} noise: '
            f'the best of {len(others)} can gain {luck:.3f} by luck.'
        )
    if (agreement := summary.get('agreement')) and agreement['pearson_r'] is not None:
        lines.append(
            f'Over {len(agreement["candidates"])} candidates, AP here and on the '
            f"benchmark's {agreement['images']:,} images has r = {agreement['pearson_r']:.2f}."
        )
    return lines


def _draw_sample(source: ProbeSource) -> ProbeSet:
    sizes = dict(max_images=IMAGES, positives_per_image=PROMPTS, negatives_per_image=PROMPTS)
    unset: dict = {key: size for key, size in sizes.items() if getattr(source, key) is None}
    return open_probe_set(replace(source, **unset))


def _require_object(data: ProbeSet, truth: GroundTruth) -> None:
    if not any(truth.num_objects[prompt] for prompt in data.prompts()):
        raise ValueError(
            f'{data.source.ann_file}: the {len(data.probes)} images of the search have no object '
            'to find; draw more (--max-images)'
        )
