"""A benchmark's prompts with their photos and boxes, from annotations and POPE's questions."""

import os
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path

from .annotations import ImageId, Prompt, find_photos, read_annotations, select_classes
from .pope import pope_files, pope_probes, read_pope
from .probes import Probe, list_probes, require_negative_prompt, thin_probes
from .records import FilePath


@dataclass(frozen=True)
class ProbeSource:
    """Where a benchmark's data is, and which part of it to ask.

    Attributes:
        ann_file: What ``read_annotations`` takes. Of a data set with subsets, ``val`` is used.
        images: The folder of the photos, unless the format says where they are.
        pope: POPE's files or their folder. Their questions are then the prompts.
        classes: Ask only for these classes of the file.
        available_only: Leave out the images whose photo is missing.
        max_images: Keep a draw of this many images.
        positives_per_image: Keep a draw of this many present classes per image.
        negatives_per_image: Keep a draw of this many absent classes per image.
        seed: Seed of those draws.
    """

    ann_file: FilePath
    images: FilePath | None = None
    pope: Sequence[FilePath] = ()
    classes: Sequence[str] | None = None
    available_only: bool = False
    max_images: int | None = None
    positives_per_image: int | None = None
    negatives_per_image: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        for key in ('pope', 'classes'):  # one path or name given alone is not a list of letters
            if isinstance(value := getattr(self, key), str | os.PathLike):
                object.__setattr__(self, key, [value])

    def files(self) -> list[FilePath]:
        """List the files that define the prompts, which no output may replace."""
        return [self.ann_file, *pope_files(self.pope).values()]

    def to_json(self) -> dict:
        """Return the fields as plain values that hold in any working folder."""
        return asdict(self) | dict(
            ann_file=os.path.abspath(self.ann_file),
            images=None if self.images is None else os.path.abspath(self.images),
            pope=[os.path.abspath(path) for path in self.pope],
        )


@dataclass(frozen=True)
class ProbeSet:
    """The prompts that a :class:`ProbeSource` stands for.

    Attributes:
        source: What was asked for.
        dataset: The whole annotation file.
        images: Its images by id.
        names: The classes in use, by category id.
        probes: The prompts, image by image.
        splits: The prompts of each POPE file.
        notes: Sentences for the user on what was read and what was left out.
    """

    source: ProbeSource
    dataset: dict
    images: dict[ImageId, dict]
    names: dict[int, str]
    probes: list[Probe]
    splits: dict[str, set[Prompt]]
    notes: list[str]

    def prompts(self) -> list[Prompt]:
        """List every (image id, category id)."""
        return [(probe.image_id, c) for probe in self.probes for c in probe.category_ids]

    def text(self, probe: Probe) -> tuple[str, ...]:
        """Return the class names that an image is asked for."""
        return tuple(self.names[category_id] for category_id in probe.category_ids)

    def photo(self, image_id: ImageId) -> Path:
        """Return the place of an image's photo."""
        if isinstance(self._photos, ValueError):
            raise ValueError(self._photos)
        return Path(self._photos[image_id])

    @cached_property
    def _photos(self) -> dict[ImageId, str] | ValueError:
        """Search once, and only if asked: scoring needs no photo."""
        try:
            return find_photos(self.dataset, self.source.images, self.source.ann_file)
        except ValueError as error:
            return error

    def without(self, image_ids: Collection[ImageId]) -> 'ProbeSet':
        """Leave images out. The rest must still have a negative prompt."""
        probes = [probe for probe in self.probes if probe.image_id not in image_ids]
        require_negative_prompt((flag for p in probes for flag in p.positive), self.source.ann_file)
        return replace(self, probes=probes)


def read_probe_set(
    source: ProbeSource, *, with_files: bool = True, keep_parents: bool = False
) -> ProbeSet:
    """Read a benchmark's files and list its prompts.

    Args:
        source: The files and the choices.
        with_files: Whether every image must give its file name and size.
        keep_parents: As for ``read_annotations``.

    Raises:
        FileNotFoundError: A file is missing, or with ``available_only`` every photo is.
        ValueError: A file is malformed, or no prompt is negative.
    """
    path, classes = source.ann_file, source.classes
    dataset = read_annotations(
        path,
        subset='val',
        images=source.images,
        with_files=with_files or source.available_only,
        keep_parents=keep_parents,
    )
    chosen = dataset if classes is None else select_classes(dataset, classes, path)
    images = {image['id']: image for image in dataset['images']}
    names = {category['id']: category['name'] for category in chosen['categories']}

    notes: list[str] = []
    splits: dict[str, set[Prompt]] = {}
    if source.pope:
        probes, splits = _read_pope_probes(source, chosen, images, notes)
    else:
        probes = list_probes(chosen)
        missing = _missing(
            source, dict(dataset, images=[images[p.image_id] for p in probes]), notes
        )
        probes = [probe for probe in probes if probe.image_id not in missing]
    probes = thin_probes(
        probes,
        max_images=source.max_images,
        positives_per_image=source.positives_per_image,
        negatives_per_image=source.negatives_per_image,
        seed=source.seed,
    )
    require_negative_prompt((flag for probe in probes for flag in probe.positive), path)
    return ProbeSet(source, dataset, images, names, probes, splits, notes)


def _read_pope_probes(
    source: ProbeSource, dataset: dict, images: dict[ImageId, dict], notes: list[str]
) -> tuple[list[Probe], dict[str, set[Prompt]]]:
    questions = {name: read_pope(file) for name, file in pope_files(source.pope).items()}
    every = [question for split in questions.values() for question in split]
    counts = ', '.join(f'{name} {len(split):,}' for name, split in questions.items())
    distinct = len({(question.image_id, question.name) for question in every})
    notes.append(f'POPE has {distinct:,} distinct questions ({counts}).')

    photos = {q.image_id: dict(id=q.image_id, file_name=q.file_name) for q in every}
    asked = [images.get(image_id, photo) for image_id, photo in photos.items()]
    missing = _missing(source, dict(dataset, images=asked), notes)
    for name, split in questions.items():
        wanted = (q for q in split if source.classes is None or q.name in source.classes)
        questions[name] = [question for question in wanted if question.image_id not in missing]
    probes, splits, skipped = pope_probes(questions, dataset, source.ann_file)
    if skipped:
        notes.append(f'Questions with the label yes but no box are skipped: {skipped:,}.')
    return probes, splits


def _missing(source: ProbeSource, dataset: dict, notes: list[str]) -> set[ImageId]:
    """Return the images that ``available_only`` leaves out, and add a note on them."""
    if not source.available_only:
        return set()
    photos = find_photos(dataset, source.images, source.ann_file)
    missing = {i: Path(photo) for i, photo in photos.items() if not os.path.exists(photo)}
    if missing:
        example = next(iter(missing.values()))
        if len(missing) == len(photos):
            raise FileNotFoundError(f'{example}: no such photo, nor any other of the data set')
        notes.append(
            f'Left out because the photo is missing: {len(missing):,} of {len(photos):,} images, '
            f'such as {example.name}. The figures are not those of the whole set.'
        )
    return set(missing)
