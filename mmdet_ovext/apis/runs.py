"""Any finished run as answers to prompts: a benchmark's folder, or a file of detections."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

from ..formats import (
    Answer,
    FilePath,
    Probe,
    ProbeSet,
    ProbeSource,
    Prompt,
    read_json,
    read_probe_set,
    read_results,
)
from ..formats.asked import EVERY_PROMPT, read_asked
from ..storage import Journal, check_version
from .inference.probing import prompts_digest, stored_answers

FORMAT_VERSION = 1
SUMMARY = 'benchmark.json'


@dataclass(frozen=True)
class Run:
    """One detector's answer to each prompt of ``data``, empty ones included."""

    name: str
    answers: list[Answer]
    data: ProbeSet


def load_runs(
    path: FilePath, source: ProbeSource | None = None, asked: FilePath | None = None
) -> Iterator[Run]:
    """Yield the runs that a path holds, one at a time.

    Args:
        path: The folder of ``ovext benchmark``, which gives one run per row. Or a file that
            :func:`read_run` reads.
        source: The data of such a file. A folder knows its own.
        asked: For such a file, as for :func:`read_run`.
    """
    if not Path(path).exists():
        raise FileNotFoundError(f'{path}: no such file or folder')
    if not Path(path).is_dir():
        if source is None:
            raise ValueError(f'{path}: a results file needs its annotations (--ann)')
        yield read_run(path, read_probe_set(source, with_files=False), asked)
        return

    summary, file = read_summary(path), Path(path, SUMMARY)
    data = read_probe_set(ProbeSource(**summary['data']), with_files=False)
    if prompts_digest(data) != summary['prompts']:  # 0.3.0 asked for parent categories too
        data = read_probe_set(data.source, with_files=False, keep_parents=True)
    if prompts_digest(data) != summary['prompts']:
        raise ValueError(
            f'{file}: {data.source.ann_file} and its photos no longer give the prompts of this run'
        )
    data = data.without({photo['image_id'] for photo in summary['unusable']})
    for row in summary['rows']:
        yield Run(row['name'], list(row_answers(row, Path(path), data)), data)


def read_summary(folder: FilePath) -> dict:
    """Read the ``benchmark.json`` of a benchmark's folder."""
    summary = read_json(file := Path(folder, SUMMARY))
    version = summary.get('format_version') if isinstance(summary, dict) else None
    check_version(file, version, FORMAT_VERSION)
    return summary


def row_answers(row: dict, folder: Path, data: ProbeSet) -> Iterator[Answer]:
    """Yield the answer to each prompt of ``data`` that a row of a benchmark stands for."""
    if 'journal' in row:
        if not (path := folder / row['journal']).is_file():
            raise FileNotFoundError(f'{path}: no such file; repeat the run')
        with Journal(path, row['settings']) as journal:
            yield from stored_answers(journal, row['sinks'], data)
        return
    run = read_run(row['results'], data, row.get('asked', EVERY_PROMPT))
    answers = {answer.prompt: answer for answer in run.answers}
    for image_id, category_id in data.prompts():
        if (image_id, category_id) not in answers:
            raise ValueError(
                f'{row["results"]}: image {image_id!r} was not asked for '
                f'{data.names[category_id]!r}; every row must answer the same prompts'
            )
        yield answers[image_id, category_id]


def read_run(path: FilePath, data: ProbeSet, asked: FilePath | None = None) -> Run:
    """Read a detector's boxes. Those of (image, class) pairs that are no prompts are left out.

    Args:
        path: A COCO results list. Or the ``detections.json`` of ``ovext detect``, whose photos and
            classes alone then count.
        data: The prompts.
        asked: For a list: the file of ``ovext probes`` that the detector answered, whose prompts
            alone then count, or ``'all'``. It is needed if a prompt has no box, unless
            ``BackgroundFPMetric`` wrote the list.
    """
    covered, found = read_results(path, data.dataset, data.source.ann_file)
    is_list = covered is data.dataset
    names = {category['name'] for category in covered['categories']}
    if not names.issuperset(data.names.values()):
        classes = [name for name in data.names.values() if name in names]
        data = read_probe_set(replace(data.source, classes=classes), with_files=False)
    data = data.without(data.images.keys() - {image['id'] for image in covered['images']})
    silent = sum(prompt not in found for prompt in data.prompts())
    if is_list and asked != EVERY_PROMPT and (silent or asked):
        prompts = read_asked(path, asked, data.dataset)
        if prompts is None:
            raise ValueError(
                f'{path} has no box for {silent:,} of the {len(data.prompts()):,} prompts, and '
                'does not say whether they were asked. Give the file of `ovext probes` that the '
                'detector answered as --asked FILE, or --asked all if it answered every prompt'
            )
        data = _only(data, prompts)
    answers = [found.get(prompt) or Answer.from_rows(*prompt, []) for prompt in data.prompts()]
    return Run(str(path), answers, data)


def _only(data: ProbeSet, prompts: set[Prompt]) -> ProbeSet:
    probes = []
    for probe in data.probes:
        kept = [(probe.image_id, category_id) in prompts for category_id in probe.category_ids]
        if any(kept):
            ids, positive = compress(probe.category_ids, kept), compress(probe.positive, kept)
            probes.append(Probe(probe.image_id, tuple(ids), tuple(positive)))
    return replace(data, probes=probes).without(())
