"""Where the photos of a data set are, whichever machine wrote their names."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from ..records import FilePath, is_text
from .coco import ImageId
from .folders import absolute, list_folder

Parts = tuple[str, ...]

_FOREIGN = re.compile(r'^/|^\w+:/|\\|(^|/)\.\./')


def _folder(dataset: dict, images: FilePath | None, path: FilePath) -> str:
    """Return the folder to look in: ``images``, or the one that the format of ``path`` gives.

    The latter also stands for any folder above it, such as a config's ``data_root``.
    """
    own = dataset.get('photo_folder')
    if own and (not images or Path(own).is_relative_to(absolute(images))):
        return own
    if images is None:
        raise ValueError(f'give the folder of the photos of {path} as images (--images)')
    return os.fspath(images)


def find_photos(dataset: dict, images: FilePath | None, path: FilePath) -> dict[ImageId, str]:
    """Return the place of each image that has a ``file_name``, or where a missing one should be.

    A relative name may begin with the folder's own name. A path from another machine is looked
    for at any depth, and the longest common ending decides.

    Raises:
        ValueError: Two photos fit a name equally well, or two names lead to one photo.
    """
    folder = _folder(dataset, images, path)

    @cache
    def by_name() -> dict[str, list[Parts]]:
        index = defaultdict(list)
        for file in list_folder(Path(folder)) if os.path.isdir(folder) else ():
            index[file.name].append(file.relative_to(folder).parts)
        return index

    def search(name: str) -> str | None:
        parts = path_parts(name)
        foreign, own_name = is_foreign(name), absolute(folder).name
        starts = [n for n in range(len(parts)) if foreign or (n and parts[n - 1] == own_name)]
        found = [parts[n:] for n in starts if os.path.isfile(os.path.join(folder, *parts[n:]))][:1]
        if parts and foreign:
            closest = closest_paths(parts, [*found, *by_name().get(parts[-1], ())])
            found = found if found and found[0] in closest else closest
        if len(found) > 1:
            raise ValueError(
                f'{path}: the photo {name} is ambiguous: {folder} has {"/".join(found[0])} and '
                f'{"/".join(found[1])}; give the folder that holds only the right one'
            )
        return os.path.join(folder, *found[0]) if found else None

    photos: dict[ImageId, str] = {}
    names: dict[str, str] = {}
    for image in dataset['images']:
        if not is_text(name := image.get('file_name')):
            continue
        photo = os.path.join(folder, name)
        if not os.path.exists(photo):
            photo = search(name) or _expected(folder, name)
        other = names.setdefault(photo, name)
        if other != name and path_parts(other) != path_parts(name) and os.path.exists(photo):
            raise ValueError(
                f'{path}: the photos {other} and {name} are ambiguous: both would be {photo}'
            )
        photos[image['id']] = photo
    return photos


def with_local_names(dataset: dict, images: FilePath | None, path: FilePath) -> dict:
    """Return the data set with a ``photo_folder``, and file names that lead there from it."""
    folder, photos = _folder(dataset, images, path), find_photos(dataset, images, path)

    def local(image: dict) -> dict:
        if (photo := photos[image['id']]) == os.path.join(folder, image['file_name']):
            return image
        return dict(image, file_name=Path(photo).relative_to(folder).as_posix())

    return dict(dataset, images=list(map(local, dataset['images'])), photo_folder=folder)


def _expected(folder: str, name: str) -> str:
    return (
        os.path.join(folder, *path_parts(name)) if is_foreign(name) else os.path.join(folder, name)
    )


def is_foreign(name: str) -> bool:
    """Tell whether a file name is absolute, a URL, of Windows, or climbs out of its folder."""
    return bool(_FOREIGN.search(name))


def path_parts(name: str) -> Parts:
    """Split a path at either kind of slash, without its root or drive."""
    parts = re.split(r'[/\\]', re.sub(r'^\w+:(?=[/\\])', '', name))
    return tuple(part for part in parts if part not in ('', '.', '..'))


def closest_paths(parts: Parts, candidates: Iterable[Parts]) -> list[Parts]:
    """Return the candidates that share the longest ending with ``parts``."""
    shared = {c: len(os.path.commonprefix([c[::-1], parts[::-1]])) for c in candidates}
    longest = max(shared.values(), default=0)
    return [candidate for candidate, length in shared.items() if length == longest > 0]
