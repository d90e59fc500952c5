"""Which classes of an annotation file are base classes, and which are novel."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from ..prompts import category_names
from .annotations import select_classes
from .records import FilePath


def split_classes(
    dataset: dict,
    path: FilePath,
    *,
    base_classes: Sequence[str] | None = None,
    novel_classes: Sequence[str] = (),
    novel_where: Mapping[str, Any] | None = None,
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the base names and the novel names of the data set of ``path``.

    Args:
        dataset: As ``read_annotations`` gives it.
        path: Its file, for error messages.
        base_classes: By default all that are not novel. Classes in neither list are not used.
        novel_classes: Names that are held out.
        novel_where: Also hold out the categories with these fields, such as LVIS's
            ``dict(frequency='r')``. If there are none, that is a warning, except for
            ``dict(split='novel')`` on a file that ``ovext split`` marked as all base.

    Raises:
        ValueError: A name or a field is not in the file, which would let a novel class through,
            or the text encoder could not tell two names apart.
    """
    categories = sorted(dataset['categories'], key=lambda category: category['id'])
    novel = category_names(novel_classes) if novel_classes else ()
    if novel_where:
        marked = _marked_names(categories, novel_where, path)
        novel += tuple(name for name in dict.fromkeys(marked) if name not in novel)
    if base_classes is None:
        base_classes = [c['name'] for c in categories if c['name'] not in novel]
    else:
        base_classes = category_names(base_classes)
    select_classes(dataset, [*base_classes, *novel], path)
    try:
        category_names([*base_classes, *novel])
    except ValueError as error:
        raise ValueError(f'{path}: {error}') from None
    return tuple(base_classes), novel


def _marked_names(categories: list[dict], where: Mapping[str, Any], path: FilePath) -> list[str]:
    for category in categories:
        if missing := [key for key in where if key not in category]:
            raise ValueError(
                f'{path}: the category {category["name"]!r} has no {missing[0]!r}, so '
                f'novel_where={dict(where)} cannot tell whether it is novel'
            )
    names = [c['name'] for c in categories if all(c[key] == where[key] for key in where)]
    all_base = where == dict(split='novel') and all(c['split'] == 'base' for c in categories)
    if not names and not all_base:
        seen = {key: sorted({str(c[key]) for c in categories})[:5] for key in where}
        warnings.warn(
            f'{path}: novel_where={dict(where)} holds out no category; their values include {seen}',
            stacklevel=3,
        )
    return names
