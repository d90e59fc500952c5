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
from .run import Source

SIGNATURE = rb'\ABoxes above '
MAX_GAP = 1.0  # seconds: a class that flickers off for no longer stays in one time span


def printable(text: str) -> str:
    """Escape what a name may hold and a line may not: line breaks, terminal codes, stray bytes."""
    return ''.join(ascii(c)[1:-1] if unicodedata.category(c) in ('Cc', 'Cs') else c for c in text)


def describe(instances: InstanceData) -> str:
    """Say what was found, as in ``cat 0.91, person x3 (best 0.84)``."""
    scores = defaultdict(list)
    for name, score in zip(instances.label_names, instances.scores.tolist(), strict=True):
        scores[name].append(score)
    parts = [
        f'{name} {found[0]:.2f}'
        if len(found) == 1
        else f'{name} x{len(found)} (best {max(found):.2f})'
        for name, found in scores.items()
    ]
    return ', '.join(parts) or 'nothing'


def describe_file(
    source: Source, findings: Iterable[Finding], names: Sequence[str]
) -> Iterator[str]:
    """Yield a line for a photo, or for a video a heading and a line per time span of a class."""
    if not is_video(source.path):
        for _, boxes in findings:
            yield f'{source.path}: {describe(to_instances(boxes, names))}'
    elif source.count:
        yield f'{source.path}: {source.count:,} frames examined'
        span = None
        for span in time_spans(findings):
            times = f'{clock(span.start)} to {clock(span.end)}'
            yield f'  {times}  {names[span.label]} (best {span.best:.2f})'
        if span is None:
            yield '  nothing'


@dataclass
class Span:
    """The times of the first and the last frame in which a class is seen, and its best score."""

    label: int
    start: float
    end: float
    best: float


def time_spans(findings: Iterable[Finding]) -> Iterator[Span]:
    """Yield the spans of one video's frames, each as it ends."""
    going: dict[int, Span] = {}
    for image, boxes in findings:
        now = image['seconds']
        for box in boxes:
            span = going.setdefault(box.label, Span(box.label, now, now, box.score))
            span.end, span.best = now, max(span.best, box.score)
        for label in [label for label, span in going.items() if now - span.end > MAX_GAP]:
            yield going.pop(label)
    yield from going.values()


@dataclass
class Totals:
    """The counts of a run of ``detect``.

    Attributes:
        request: What was asked for.
        passed_over: By extension, the files in the folders that are no photos or videos.
        photos: How many have boxes (``True``), and how many have none (``False``).
        frames: Likewise, for frames of videos.
        boxes: By class name.
        images: By class name, the photos and frames that hold it.
        unreadable: The ``file_name`` and ``error`` of each file that gave no image.
        damaged: Likewise, of each video that was read only in part.
    """

    request: Request
    passed_over: Counter[str]
    photos: Counter[bool] = field(default_factory=Counter)
    frames: Counter[bool] = field(default_factory=Counter)
    boxes: Counter[str] = field(default_factory=Counter)
    images: Counter[str] = field(default_factory=Counter)
    unreadable: list[dict] = field(default_factory=list)
    damaged: list[dict] = field(default_factory=list)

    def add(self, source: Source, findings: Iterable[Finding]) -> None:
        """Count a processed file."""
        if source.error:
            problems = self.damaged if source.count else self.unreadable
            problems.append(dict(file_name=str(source.path), error=source.error))
        for image, boxes in findings:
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


def describe_passed_over(kinds: Counter[str]) -> str:
    """Count the files that a search of folders did not take, by extension."""
    parts = [f'{count:,} {kind or "without extension"}' for kind, count in kinds.most_common(8)]
    more = ', ...' if len(kinds) > len(parts) else ''
    return f'Other files, passed over: {kinds.total():,} ({", ".join(parts)}{more}).'


def _split(counts: Counter[bool]) -> str:
    return f'{counts[True]} with boxes, {counts[False]} without'
