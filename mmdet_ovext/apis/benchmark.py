"""The paper's tables for a list of models, with and without attention sinks."""

import json
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from ..evaluation.average_precision import UNDEFINED
from ..evaluation.background_fp import AP_KEYS, ap_against_fpr, background_fp_metrics, by_split
from ..evaluation.bootstrap import RESAMPLES, bootstrap_ap, check_resamples, interval
from ..evaluation.matching import GroundTruth
from ..evaluation.tables import csv_table, markdown_tables
from ..formats import FilePath, ImageId, ProbeSet, ProbeSource
from ..formats.asked import EVERY_PROMPT
from ..storage import (
    JOURNAL_SIGNATURE,
    Signature,
    atomic_write,
    check_outputs,
    write_together,
)
from ..visualization.curves import benchmark_plots
from .inference.inferencer import OVInferencer
from .inference.loop import open_journal
from .inference.outside import Detector
from .inference.probing import (
    answer_probes,
    answer_probes_outside,
    describe_sinks,
    journal_settings,
    prompts_digest,
    sink_variants,
)
from .model_index import resolve_model
from .runs import FORMAT_VERSION, SUMMARY, row_answers
from .scoring import open_probe_set

Model = FilePath | tuple[FilePath, FilePath | None]  # a name or config, alone or with its weights

PLOTS = ('scatter.png', 'curve.png')
OUTPUTS = ('table.md', 'table.csv', *PLOTS, SUMMARY)


def run_benchmark(
    models: FilePath | Sequence[Model],
    source: ProbeSource,
    out_dir: FilePath,
    *,
    detectors: Mapping[str, Detector] | None = None,
    results: Mapping[str, FilePath] | None = None,
    asked: FilePath | None = None,
    sinks: Sequence[int] = (),
    sink_inits: Sequence[str] = (),
    sink_discards: Sequence[str] = (),
    resamples: int = RESAMPLES,
    **model_options: Any,
) -> dict:
    """Ask each model every prompt, and write the tables and figures.

    Answers are stored under ``out_dir`` as they come, so the same call continues after a kill, and
    a call with further models runs only those. An unusable photo is left out of every row.

    Args:
        models: Each gets a row without sinks and, if it takes them, one per sink setting. The
            config of a closed-set detector serves too, if it has a label for every class.
        source: The data.
        out_dir: Receives ``OUTPUTS`` and ``answers/``.
        detectors: Further rows by name, each from a function ``(image, name)``. It gets upright
            uint8 BGR pixels and one class, and returns rows of x1, y1, x2, y2 and score.
        results: Further rows by name, each from a file that ``score_results`` reads.
        asked: For those files, as for ``score_results``.
        sinks: Numbers of sinks. Every combination with the next two is run; an empty one stands for
            each model's own setting.
        sink_inits: Initialisations.
        sink_discards: Discard rules.
        resamples: Bootstrap resamples of the images; 0 for no intervals.
        **model_options: ``device`` and ``precision``, as for ``OVInferencer``.

    Returns:
        The content of ``benchmark.json``.

    Raises:
        ValueError: An input is malformed, or ``out_dir`` has a model's answers for other settings.
    """
    folder, detectors, results = Path(out_dir), detectors or {}, results or {}
    models = [models] if isinstance(models, str | os.PathLike) else models
    named = _name_models(models, [*detectors, *results])
    check_resamples(resamples, least=0)
    data = open_probe_set(source, with_files=bool(named or detectors))
    _check_paths(named, detectors, results, data, folder)

    rows: list[dict] = []
    unusable: dict[ImageId, str] = {}
    for name, (model, weights) in named.items():
        inferencer = OVInferencer(model, weights, **model_options)
        variants = sink_variants(inferencer, sinks, sink_inits, sink_discards)
        settings, path = journal_settings(inferencer, variants, data), _journal_path(name)
        with open_journal(folder / path, settings) as journal:
            unusable |= answer_probes(inferencer, variants, data, journal)
        del inferencer  # before the next one loads
        for variant in variants:
            title = f'{name} + {describe_sinks(variant)}' if variant else name
            rows.append(
                dict(name=title, model=name, sinks=variant, journal=path, settings=journal.settings)
            )
    for name, detector in detectors.items():
        settings, path = dict(function=name, prompts=prompts_digest(data)), _journal_path(name)
        with open_journal(folder / path, settings) as journal:
            unusable |= answer_probes_outside(name, detector, data, journal)
        rows.append(dict(name=name, model=name, sinks=None, journal=path, settings=settings))
    for name, file in results.items():
        row = dict(name=name, model=name, sinks=None, results=os.path.abspath(file))
        rows.append(
            dict(row, asked=os.path.abspath(asked) if asked and asked != EVERY_PROMPT else asked)
        )

    summary = dict(
        format_version=FORMAT_VERSION,
        data=source.to_json(),
        prompts=prompts_digest(data),
        notes=data.notes,
        unusable=[dict(image_id=i, problem=unusable[i]) for i in sorted(unusable)],
        resamples=resamples,
        rows=_score_rows(rows, folder, data.without(unusable), resamples),
    )
    _write_outputs(summary, folder)
    return summary


def _name_models(models: Sequence[Model], others: Sequence[str]) -> dict[str, tuple]:
    """Name each (model, weights) briefly, or in full where that would not tell two apart."""
    if function := next(filter(callable, models), None):
        raise ValueError(f"a function needs a name: give detectors={{'NAME': {function!r}}}")
    pairs = [model if isinstance(model, tuple) else (model, None) for model in models]
    if not pairs and not others:
        raise ValueError('there is nothing to benchmark: give a model (--model) or --results')
    brief = [Path(model).name.removesuffix('.py') for model, _ in pairs]
    names = [
        name if brief.count(name) == 1 else f'{model} ({weights})' if weights else str(model)
        for name, (model, weights) in zip(brief, pairs, strict=True)
    ]
    places = Counter(map(_journal_path, [*names, *others]))
    for name in (*names, *others):
        if (count := places[_journal_path(name)]) > 1:
            raise ValueError(f'{count} rows would be named {name!r}, or nearly so: give each once')
    return dict(zip(names, pairs, strict=True))


def _journal_path(name: str) -> str:
    return 'answers/' + re.sub(r'[^\w-]+', '_', name.lower())[-150:] + '.journal'


def _check_paths(
    models: Mapping[str, tuple],
    detectors: Mapping[str, Detector],
    results: Mapping[str, FilePath],
    data: ProbeSet,
    folder: Path,
) -> None:
    """Fail now, and not hours later, if an input is missing or in an output's place."""
    for name, detector in detectors.items():
        if not callable(detector):
            raise ValueError(f'detectors[{name!r}] must be a function of an image and a class name')
    for file in results.values():
        if not os.path.isfile(file):
            raise FileNotFoundError(f'{file}: no such file')
    inputs = [*data.source.files(), *results.values()]
    inputs += [resolve_model(*pair).weights for pair in models.values()]
    if models or detectors:
        photos = (data.photo(probe.image_id) for probe in data.probes)
        inputs += [photo for photo in photos if photo.name in OUTPUTS]
    signatures: dict[str, Signature] = {
        SUMMARY: rb'\A{"format_version": \d+, "data": {.*}, "prompts": "',
        'table.md': rb'\n## All prompts\r?\n\r?\n\d+ images, ',
        'table.csv': rb'\A\xef\xbb\xbfmodel,num_sinks,init,discard,split,',
        **dict.fromkeys(PLOTS, lambda _: (folder / SUMMARY).exists()),  # they are written after it
        **dict.fromkeys(map(_journal_path, [*models, *detectors]), JOURNAL_SIGNATURE),
    }
    check_outputs({folder / name: signature for name, signature in signatures.items()}, inputs)


def _score_rows(rows: list[dict], folder: Path, data: ProbeSet, resamples: int) -> list[dict]:
    """Add the figures to each row. One with sinks also gains on the last one without."""
    truth, scored = GroundTruth(data.dataset), []
    baseline: dict[str, tuple[float, np.ndarray]] = {}
    for row in tqdm(rows, 'scoring', unit='row', leave=False, disable=None):
        answers = list(map(truth.slim, row_answers(row, folder, data)))
        metrics = background_fp_metrics(answers, truth, data.splits)
        figures = {
            prefix + key: (metrics[prefix + key], samples)
            for prefix, part in by_split(answers, truth, data.splits)
            for key, samples in zip(AP_KEYS, bootstrap_ap(part, truth, resamples).T, strict=True)
        }
        intervals = {key: interval(samples) for key, (_, samples) in figures.items()}
        row = dict(row, metrics=metrics, intervals=intervals, curve=ap_against_fpr(answers, truth))
        if row['sinks']:
            defined = [key for key in figures if metrics[key] != UNDEFINED]
            row['gains'] = {key: figures[key][0] - baseline[key][0] for key in defined}
            row['gain_intervals'] = {k: interval(figures[k][1] - baseline[k][1]) for k in figures}
        else:
            baseline = figures
        scored.append(row)
        del answers  # before the next row's are read
    return scored


def _write_outputs(summary: dict, folder: Path) -> None:
    write_together(
        {
            folder / SUMMARY: [json.dumps(summary), '\n'],
            folder / 'table.md': [markdown_tables(summary)],
            # Excel needs the byte-order mark for accents.
            folder / 'table.csv': ['\ufeff', csv_table(summary)],
        }
    )
    for name, png in benchmark_plots(summary['rows']).items():
        with atomic_write(folder / name) as file:
            file.write(png)
