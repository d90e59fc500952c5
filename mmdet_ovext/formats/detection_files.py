"""The JSON and CSV of ``ovext detect``, made piece by piece so that no run is too long for them."""

import csv
import io
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

CSV_COLUMNS = (
    'image_id',
    'file_name',
    'frame',
    'seconds',
    'class',
    'score',
    'x1',
    'y1',
    'x2',
    'y2',
)
TIME_COLUMNS = ('date_captured', 'burst')  # follow those, if any photo has a capture time

#: How every file of each kind begins, which tells it from a user's own file of that name.
COCO_SIGNATURE = rb'\A{"info": {"format_version": '
CSV_OPENING = f'\ufeff{",".join(CSV_COLUMNS)}'  # without the mark, Excel misreads accents
CSV_SIGNATURE = rb'\A' + f'{CSV_OPENING}(,{",".join(TIME_COLUMNS)})?\r\n'.encode()


class Box(NamedTuple):
    """One detection, in pixels of the upright image. ``label`` indexes the classes."""

    x1: float
    y1: float
    x2: float
    y2: float
    score: float
    label: int


#: A record of COCO's ``images``, and the boxes in that image, best first.
Finding = tuple[dict, list[Box]]


def coco_pieces(
    info: dict, names: Sequence[str], findings: Callable[[], Iterable[Finding]]
) -> Iterator[str]:
    """Yield the text of a COCO data set, one record a line.

    ``info`` begins with ``format_version``. ``findings`` is called twice.
    """
    categories = [dict(id=index, name=name) for index, name in enumerate(names, start=1)]
    yield f'{{"info": {json.dumps(info)}'
    yield from json_list('images', (image for image, _ in findings()))
    yield from json_list('categories', categories)
    boxes = ((image['id'], box) for image, found in findings() for box in found)
    yield from json_list('annotations', (_annotation(n, *row) for n, row in enumerate(boxes, 1)))
    yield '}\n'


def json_list(key: str, records: Iterable[dict]) -> Iterator[str]:
    """Yield the text of a further member of an object: a list, one record a line."""
    yield f',\n"{key}": ['
    for index, record in enumerate(records):
        yield f'{"," if index else ""}\n{json.dumps(record)}'
    yield '\n]'


def _annotation(annotation_id: int, image_id: int, box: Box) -> dict:
    width, height = box.x2 - box.x1, box.y2 - box.y1
    return dict(
        id=annotation_id,
        image_id=image_id,
        category_id=box.label + 1,
        bbox=[box.x1, box.y1, width, height],
        area=width * height,
        iscrowd=0,
        score=box.score,
    )


def csv_pieces(names: Sequence[str], findings: Iterable[Finding], timed: bool) -> Iterator[str]:
    """Yield the text of a table with one row per box, and ``TIME_COLUMNS`` if ``timed``."""
    more = TIME_COLUMNS if timed else ()
    yield ','.join([CSV_OPENING, *more]) + '\r\n'
    for image, boxes in findings:
        file = as_text(image.get('video', image['file_name']))
        place = image['id'], file, image.get('frame'), image.get('seconds')
        for box in boxes:
            corners = (f'{corner:.2f}' for corner in box[:4])
            found = as_text(names[box.label]), f'{box.score:.6g}', *corners
            yield _csv_line([*place, *found, *map(image.get, more)])


def as_text(cell: str) -> str:
    """Put an apostrophe before a name that a spreadsheet would run as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(('=', '+', '-', '@')) else cell


def _csv_line(cells: Iterable) -> str:
    csv.writer(line := io.StringIO()).writerow(cells)
    return line.getvalue()
