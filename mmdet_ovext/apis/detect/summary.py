"""The text of ``summary.txt``: what was found where."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from mmengine.structures import InstanceData

from ...formats.detection_files import Finding
from ...formats.thresholds import format_threshold
from ...media.video import clock, is_video
from ..inference.boxes import to_instances
from ..inference.request import Request
from ..promise import describe_unfamiliar
from .run import Source
from .visits import Span

SIGNATURE = rb'\ABoxes above '
MAX_GAP = 1.0  # seconds: a class that flickers off for no longer stays in one time span
UNFAMILIAR = 1 / 3  # of the images; at the right camera, animals that fill the picture make fewer


def printable(text: str) -> str:
    """Escape what a name may hold and a line may not: line breaks, terminal codes, stray bytes."""
    return ''.join(ascii(c)[1:-1] if unicodedata.category(c) in ('Cc', 'Cs') else c for c in text)


def describe(instances: InstanceData) -> str:
    """Say what was found, as in ``cat 0.91, person x3 (best 0.84)``."""
    scores = defaultdict(list)
    for name, score in zip(instances.label_names, instances.scores.tolist(), strict=True):
        scores[name].append(score)
    parts = [_count(name, len(found), max(found)) for name, found in scores.items()]
    return ', '.join(parts) or 'nothing'


def _count(name: str, count: int, best: float) -> str:
    return f'{name} {best:.2f}' if count == 1 else f'{name} x{count} (best {best:.2f})'


def describe_file(
    source: Source, findings: Iterable[Finding], names: Sequence[str]
) -> Iterator[str]:
    """Yield a line for a photo, or for a video a heading, each class's time spans and visits."""
    if not is_video(source.path):
        for _, boxes in findings:
            yield f'{source.path}: {describe(to_instances(boxes, names))}'
    elif source.count:
        yield f'{source.path}: {source.count:,} frames examined'
        span = None
        for span in time_spans(findings):
            yield f'  {_describe_span(span, names)}'
        if span is None:
            yield '  nothing'
        for number, visit in enumerate(source.visits, start=1):
            yield f'  visit {number}: {_describe_span(visit, names)}'


def _describe_span(span: Span, names: Sequence[str]) -> str:
    return f'{clock(span.start)} to {clock(span.end)}  {names[span.label]} (best {span.best:.2f})'


def time_spans(findings: Iterable[Finding]) -> Iterator[Span]:
    """Yield the stretches of one video in which each class is seen, each as it ends."""
    going: dict[int, Span] = {}
    for image, boxes in findings:
        now = image['seconds']
        for box in boxes:
            span = going.get(box.label, Span(box.label, now, now, box.score))
            going[box.label] = span._replace(end=now, best=max(span.best, box.score))
        for label in [label for label, span in going.items() if now - span.end > MAX_GAP]:
            yield going.pop(label)
    yield from going.values()


def describe_burst(
    photos: Sequence[Source], findings: Iterable[Finding], names: Sequence[str]
) -> str:
    """Give each class the most boxes that one photo has, so that an animal counts once."""
    most, best = Counter[int](), defaultdict[int, float](float)
    for _, boxes in findings:
        most |= Counter(box.label for box in boxes)
        for box in boxes:
            best[box.label] = max(best[box.label], box.score)
    labels = sorted(best, key=lambda label: -best[label])
    found = ', '.join(_count(names[x], most[x], best[x]) for x in labels) or 'nothing'
    first, last = photos[0], photos[-1]
    files = f'{first.path}' + (f' to {last.path.name}, {len(photos)} photos' if photos[1:] else '')
    return f'Burst {first.burst}, {first.time}, {files}: {found}'


@dataclass
class Totals:
    """The counts of a run of ``detect``.

    Attributes:
        request: What was asked for.
        passed_over: By extension, the files in the folders that are no photos or videos.
        photos: How many have boxes (``True``), and how many have none (``False``).
        frames: Likewise, for frames of videos.
        bursts: Likewise, for bursts of photos that have a capture time.
        visits: In videos, by class name.
        unfamiliar: How many images resemble none of the calibration's views.
        boxes: By class name.
        images: By class name, the photos and frames that hold it.
        unreadable: The ``file_name`` and ``error`` of each file that gave no image.
        damaged: Likewise, of each video that was read only in part.
    """

    request: Request
    passed_over: Counter[str]
    photos: Counter[bool] = field(default_factory=Counter)
    frames: Counter[bool] = field(default_factory=Counter)
    bursts: Counter[bool] = field(default_factory=Counter)
    visits: Counter[str] = field(default_factory=Counter)
    unfamiliar: int = 0
    boxes: Counter[str] = field(default_factory=Counter)
    images: Counter[str] = field(default_factory=Counter)
    unreadable: list[dict] = field(default_factory=list)
    damaged: list[dict] = field(default_factory=list)

    def add(self, source: Source, findings: Iterable[Finding]) -> None:
        """Count a processed file."""
        if source.error:
            problems = self.damaged if source.count else self.unreadable
            problems.append(dict(file_name=str(source.path), error=source.error))
        self.visits.update(self.request.names[visit.label] for visit in source.visits)
        for image, boxes in findings:
            self.unfamiliar += 'unfamiliar' in image
            (self.frames if 'frame' in image else self.photos)[bool(boxes)] += 1
            found = [self.request.names[box.label] for box in boxes]
            self.boxes.update(found)
            self.images.update(set(found))

    def lines(self) -> Iterator[str]:
        """Yield the totals, then those of each class that was found."""
        bars = (x for x in (self.request.rest_thr, self.request.score_thr) if x is not None)
        above = ", or an image's best above ".join(map(format_threshold, bars))
        counts = [f'Boxes above {above}: {self.boxes.total()}.']
        unreadable = Counter(is_video(file['file_name']) for file in self.unreadable)
        if self.photos or unreadable[False]:
            counts.append(f'Photos: {_split(self.photos)}, {unreadable[False]} unreadable.')
        if self.bursts:
            counts.append(f'Bursts: {_split(self.bursts)}.')
        if self.frames:
            counts.append(f'Video frames: {_split(self.frames)}.')
        if self.damaged or unreadable[True]:
            counts.append(f'Videos: {len(self.damaged)} damaged, {unreadable[True]} unreadable.')
        yield ' '.join(counts)
        if self.passed_over:
            yield describe_passed_over(self.passed_over)
        total = self.photos.total() + self.frames.total()
        for name, count in self.boxes.most_common():
            yield f'  {name}: {count}, in {self.images[name]} of {total} images'
        if self.frames:
            found = ', '.join(f'{name} {count}' for name, count in self.visits.most_common())
            yield f'Visits in videos: {found or "none"}.'
        if (calibration := self.request.calibration) and self.unfamiliar > UNFAMILIAR * total:
            yield f'{self.unfamiliar} of {total} images are {describe_unfamiliar(calibration)}.'


def describe_passed_over(kinds: Counter[str]) -> str:
    """Count the files that a search of folders did not take, by extension."""
    parts = [f'{count:,} {kind or "without extension"}' for kind, count in kinds.most_common(8)]
    more = ', ...' if len(kinds) > len(parts) else ''
    return f'Other files, passed over: {kinds.total():,} ({", ".join(parts)}{more}).'


def _split(counts: Counter[bool]) -> str:
    return f'{counts[True]} with boxes, {counts[False]} without'
