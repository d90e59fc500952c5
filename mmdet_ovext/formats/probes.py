"""The rule that says which classes each image is asked for, and which of them are present."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import compress

from ..storage import hash_bytes
from .annotations import ImageId, is_lvis
from .records import FilePath


@dataclass(frozen=True)
class Probe:
    """The prompts of one image: one class each, ``positive`` where the class is present."""

    image_id: ImageId
    category_ids: tuple[int, ...]
    positive: tuple[bool, ...]


def list_probes(dataset: dict) -> list[Probe]:
    """List the prompts of every image that has any, both in the order of the data set.

    A class with any box in the image, even a crowd, is a positive prompt. Every other class is a
    negative one, except in LVIS, where only the image's ``neg_category_ids`` are.
    """
    place = {category['id']: index for index, category in enumerate(dataset['categories'])}
    boxed = defaultdict(set)
    for box in dataset['annotations']:
        boxed[box['image_id']].add(box['category_id'])

    federated = is_lvis(dataset)
    probes = []
    for image in dataset['images']:
        present = boxed[image['id']]
        listed = map(int, image['neg_category_ids']) if federated else place
        absent = {category_id for category_id in listed if category_id in place} - present
        asked = tuple(sorted(present | absent, key=place.__getitem__))
        if asked:
            probes.append(Probe(image['id'], asked, tuple(c in present for c in asked)))
    return probes


def thin_probes(
    probes: list[Probe],
    *,
    max_images: int | None = None,
    positives_per_image: int | None = None,
    negatives_per_image: int | None = None,
    seed: int = 0,
) -> list[Probe]:
    """Keep at most so many images, and prompts of each kind per image; None keeps all.

    A draw depends only on the seed and the ids, and a larger draw contains a smaller.
    """
    limits = dict(
        max_images=max_images,
        positives_per_image=positives_per_image,
        negatives_per_image=negatives_per_image,
    )
    for key, limit in limits.items():
        if limit is not None and (type(limit) is not int or limit < 1):
            raise ValueError(f'{key} must be 1 or more, got {limit!r}')

    def thin(probe: Probe) -> Probe:
        salt = f'{seed} {probe.image_id}'
        present = set(compress(probe.category_ids, probe.positive))
        absent = _draw(set(probe.category_ids) - present, negatives_per_image, salt)
        kept = _draw(present, positives_per_image, salt) | absent
        asked = tuple(c for c in probe.category_ids if c in kept)
        return Probe(probe.image_id, asked, tuple(c in present for c in asked))

    image_ids = _draw({probe.image_id for probe in probes}, max_images, str(seed))
    return [thin(probe) for probe in probes if probe.image_id in image_ids]


def require_negative_prompt(positive: Iterable[bool], path: FilePath) -> None:
    """Raise unless one of the prompts made from ``path`` is negative."""
    if all(positive):
        raise ValueError(
            f'{path}: no negative prompt, so there is no false-positive rate to measure; '
            'at least one image must be without one of the classes'
        )


def _draw(ids: set, count: int | None, salt: str) -> set:
    """Draw by hash, which unlike a random generator is the same in every library version."""
    if count is None:
        return ids
    return set(sorted(ids, key=lambda i: hash_bytes(f'{salt} {i}'.encode()))[:count])
