"""One self-contained HTML page on one or more probing runs."""

import heapq
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ..evaluation import GroundTruth
from ..evaluation.sweep import sweep_thresholds
from ..formats import Answer, FilePath, ProbeSet, ProbeSource
from ..media.images import read_image
from ..storage import atomic_write, check_outputs
from ..visualization.report import SIGNATURE, render_page, thumbnail
from .runs import Run, load_runs

CARDS_PER_RUN = 48
CARDS_PER_PAGE = 240  # each may bring a photo of some 25 kB
BOXES_PER_CARD = 10


def write_report(
    runs: FilePath | Sequence[FilePath],
    out: FilePath,
    source: ProbeSource | None = None,
    asked: FilePath | None = None,
) -> list[str]:
    """Write the page. Runs are read one at a time.

    Args:
        runs: Folders of ``ovext benchmark``, COCO results lists or files of ``ovext detect``.
        out: The HTML file.
        source: The annotations and photos of the files. A benchmark's folder knows its own.
        asked: For results lists, as for ``score_results``.

    Returns:
        A message for each photo of the gallery that could not be read, and is a grey frame.

    Raises:
        FileNotFoundError: A run or its annotations are missing.
        ValueError: One of them is malformed, or ``out`` is not named as an HTML file.
    """
    paths = [runs] if isinstance(runs, str | os.PathLike) else list(runs)
    if not paths:
        raise ValueError('a report needs at least one run')
    if Path(out).suffix.lower() not in ('.html', '.htm'):
        raise ValueError(f'{out}: the name of the report must end in .html')
    if source and all(map(os.path.isdir, paths)):
        raise ValueError(
            f'{paths[0]}: a benchmark is reported on its own data; --ann and the other data '
            'options are for results files'
        )
    check_outputs({Path(out): SIGNATURE}, [*paths, *(source.files() if source else ())])

    loaded = [
        (path, part) for path in paths for part in map(_summarize, load_runs(path, source, asked))
    ]
    uses = Counter(summary['name'] for _, summary in loaded)
    for path, summary in loaded:
        if uses[summary['name']] > 1:  # one model in several benchmarks
            summary['name'] += f' ({path})'
        del summary['gallery'][max(1, CARDS_PER_PAGE // len(loaded)) :]
    summaries = [summary for _, summary in loaded]
    photos, problems = _embed_photos([card for run in summaries for card in run['gallery']])
    with atomic_write(out) as file:
        file.write(render_page(summaries, photos))
    return problems


def _summarize(run: Run) -> dict:
    truth = GroundTruth(run.data.dataset)
    alarms = (a for a in run.answers if len(a.scores) and not truth.is_positive(a))
    worst = heapq.nlargest(CARDS_PER_RUN, alarms, key=lambda answer: answer.scores[0])
    return dict(
        name=run.name,
        notes=run.data.notes,
        **sweep_thresholds(run.answers, truth, run.data.names),
        gallery=[_card(answer, run.data) for answer in worst],
    )


def _card(answer: Answer, data: ProbeSet) -> dict:
    """Describe a negative prompt's best boxes. Annotations need not give a file or a size."""
    assert answer.boxes_xywh is not None
    image, boxes = data.images[answer.image_id], answer.boxes_xywh[:BOXES_PER_CARD]
    reach = (boxes[:, :2] + boxes[:, 2:]).max(axis=0).clip(min=1).tolist()
    try:
        photo = data.photo(answer.image_id)
    except (KeyError, ValueError):  # no file name, or no folder of photos
        photo = None
    return dict(
        name=data.names[answer.category_id],
        file=image.get('file_name', f'image {answer.image_id}'),
        photo=photo,
        size=[image.get('width'), image.get('height')],
        reach=reach,
        boxes_xywh=boxes.round(1).tolist(),
        scores=answer.scores[:BOXES_PER_CARD].tolist(),
    )


def _embed_photos(cards: list[dict]) -> tuple[list[str], list[str]]:
    """Turn each card's ``photo`` into an index or None. Return the thumbnails and the problems."""
    thumbnails: list[str] = []
    problems: list[str] = []
    found: dict[Path, tuple[int, list[int]]] = {}
    for path in dict.fromkeys(card['photo'] for card in cards if card['photo']):
        try:
            pixels = read_image(path)
        except ValueError as error:
            problems.append(str(error))
        else:
            found[path] = len(thumbnails), [pixels.shape[1], pixels.shape[0]]
            thumbnails.append(thumbnail(pixels))
    for card in cards:
        card['photo'], size = found.get(card['photo'], (None, card.pop('reach')))
        if not all(card['size']):  # the boxes refer to the annotated size, where there is one
            card['size'] = size
    return thumbnails, problems
