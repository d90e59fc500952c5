"""Any finished run as answers to prompts: a benchmark's folder, or a file of detections."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from ..formats import (
    Answer,
    FilePath,
    ProbeSet,
    ProbeSource,
    read_json,
    read_probe_set,
    read_results,
)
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


def load_runs(path: FilePath, source: ProbeSource | None = None) -> Iterator[Run]:
    """Yield the runs that a path holds, one at a time.

    Args:
        path: The folder of ``ovext benchmark``, which gives one run per row. Or a file that
            :func:`read_run` reads.
        source: The data of such a file. A folder knows its own.
    """
    if not Path(path).exists():
        raise FileNotFoundError(f'{path}: no such file or folder')
    if not Path(path).is_dir():
        if source is None:
            raise ValueError(f'{path}: a results file needs its annotations (--ann)')
        yield read_run(path, read_probe_set(source, with_files=False))
        return

    summary = read_json(file := Path(path, SUMMARY))
    version = summary.get('format_version') if isinstance(summary, dict) else None
    check_version(file, version, FORMAT_VERSION)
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


def row_answers(row: dict, folder: Path, data: ProbeSet) -> Iterator[Answer]:
    """Yield the answer to each prompt of ``data`` that a row of a benchmark stands for."""
    if 'journal' in row:
        if not (path := folder / row['journal']).is_file():
            raise FileNotFoundError(f'{path}: no such file; repeat the run')
        with Journal(path, row['settings']) as journal:
            yield from stored_answers(journal, row['sinks'], data)
        return
    answers = {answer.prompt: answer for answer in read_run(row['results'], data).answers}
    for image_id, category_id in data.prompts():
        if (image_id, category_id) not in answers:
            raise ValueError(
                f'{row["results"]}: image {image_id!r} was not asked for '
                f'{data.names[category_id]!r}; every row must answer the same prompts'
            )
        yield answers[image_id, category_id]


def read_run(path: FilePath, data: ProbeSet) -> Run:
    """Read a detector's boxes. Those of (image, class) pairs that are no prompts are left out.

    Args:
        path: A COCO results list, in which a prompt with no record was answered with no box;
            standard error says if whole images have none. Or the ``detections.json`` of
            ``ovext detect``, whose photos and classes alone then count.
        data: The prompts.
    """
    covered, found = read_results(path, data.dataset, data.source.ann_file)
    is_list = covered is data.dataset
    names = {category['name'] for category in covered['categories']}
    if not names.issuperset(data.names.values()):
        classes = [name for name in data.names.values() if name in names]
        data = read_probe_set(replace(data.source, classes=classes), with_files=False)
    data = data.without(data.images.keys() - {image['id'] for image in covered['images']})
    answers = [found.get(prompt) or Answer.from_rows(*prompt, []) for prompt in data.prompts()]
    silent = len(data.probes) - len({answer.image_id for answer in answers if len(answer.scores)})
    if silent and is_list:  # a list, which does not say what was asked
        note = (
            f'{Path(path).name} has no box for {silent:,} of the {len(data.probes):,} images, '
            'which count as answered. If the detector ran on a part, give the same data options.'
        )
        print(note, file=sys.stderr)
        data = replace(data, notes=[*data.notes, note])
    return Run(str(path), answers, data)
