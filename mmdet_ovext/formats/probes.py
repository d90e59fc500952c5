"""The rule that says which classes each image is asked for, and which of them are present."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from .annotations import ImageId, is_lvis
from .records import FilePath


@dataclass(frozen=True)
class Probe:
    """The prompts of one image: one class each, ``positive`` where the class is present."""

    image_id: ImageId
    category_ids: tuple[int, ...]
    positive: tuple[bool, ...]


def list_probes(
    dataset: dict, *, negatives_per_image: int | None = None, seed: int = 0
) -> list[Probe]:
    """List the prompts of every image that has any, both in the order of the data set.

    A class with any box in the image, even a crowd, is a positive prompt. Every other class is a
    negative one, except in LVIS, where only the image's ``neg_category_ids`` are.

    Args:
        dataset: The result of :func:`read_annotations`.
        negatives_per_image: Keep at most this many negative prompts per image. The draw depends
            only on the seed and the image and category ids, and a larger draw contains a smaller.
        seed: Seed of that draw.
    """
    if negatives_per_image is not None and (
        type(negatives_per_image) is not int or negatives_per_image < 1
    ):
        raise ValueError(f'negatives_per_image must be 1 or more, got {negatives_per_image!r}')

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
        if negatives_per_image is not None:
            absent = _draw(absent, negatives_per_image, f'{seed} {image["id"]}')
        asked = tuple(sorted(present | absent, key=place.__getitem__))
        if asked:
            probes.append(Probe(image['id'], asked, tuple(c in present for c in asked)))
    return probes


def require_negative_prompt(positive: Iterable[bool], path: FilePath) -> None:
    """Raise unless one of the prompts made from ``path`` is negative."""
    if all(positive):
        raise ValueError(
            f'{path}: no negative prompt, so there is no false-positive rate to measure; '
            'at least one image must be without one of the classes'
        )


def _draw(category_ids: set[int], count: int, salt: str) -> set[int]:
    """Draw by hash, which unlike a random generator is the same in every library version."""
    shuffled = sorted(category_ids, key=lambda c: hashlib.sha256(f'{salt} {c}'.encode()).digest())
    return set(shuffled[:count])
