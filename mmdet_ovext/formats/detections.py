"""Detections saved as a COCO data set with ids of its own, as ``ovext detect`` writes them."""

from collections import defaultdict

from ..storage import check_version
from .annotations import (
    ImageId,
    check_annotations,
    closest_paths,
    is_foreign,
    only_images,
    path_parts,
    select_classes,
)
from .records import FilePath

FORMAT_VERSION = 2  # it names video frames apart; a file of photos alone is still of version 1


def translate_detections(
    detections: dict, path: FilePath, dataset: dict, ann_path: FilePath, per_class: bool
) -> tuple[dict, list[dict]]:
    """Give detections the ids of an annotation file, going by file names and class names.

    Args:
        detections: The parsed content of ``path``.
        path: For error messages.
        dataset: The annotations, read from ``ann_path``.
        ann_path: For error messages.
        per_class: Whether each class must have been asked for in a prompt of its own.

    Returns:
        ``dataset`` cut down to the photos and classes of the detections, and a results list.
        Boxes of a parent category are left out.
    """
    info = detections['info'] if isinstance(detections.get('info'), dict) else {}
    check_version(path, info.get('format_version', 1), FORMAT_VERSION)  # others' files have none
    check_annotations(detections, path)
    _check_settings(info.get('settings'), len(detections['categories']), path, per_class)
    parents = {parent['name'] for parent in dataset.get('parent_categories', ())}
    parents -= {category['name'] for category in dataset['categories']}
    own_categories = [c for c in detections['categories'] if c['name'] not in parents]
    if parents and not own_categories:
        raise ValueError(f'{path}: {min(parents)!r} is a parent category of {ann_path}, no class')
    dataset = select_classes(dataset, [category['name'] for category in own_categories], ann_path)
    category_ids = {
        own['id']: category['id']
        for own, category in zip(own_categories, dataset['categories'], strict=True)
    }
    image_ids = _find_images(detections['images'], path, dataset['images'], ann_path)
    dataset = only_images(dataset, set(image_ids.values()))
    return dataset, [
        dict(box, image_id=image_ids[box['image_id']], category_id=category_ids[box['category_id']])
        for box in detections['annotations']
        if box['category_id'] in category_ids
    ]


def _check_settings(settings: object, num_classes: int, path: FilePath, per_class: bool) -> None:
    """Refuse a run that says it followed another protocol, whose figures would not compare."""
    if not isinstance(settings, dict):
        return
    if per_class and not settings.get('per_class') and num_classes > 1:
        problem = 'the classes were asked for in one prompt'
    elif per_class and settings.get('one_box'):
        problem = 'overlapping boxes were dropped'
    elif settings.get('score_thr'):
        problem = f'boxes up to a score of {settings["score_thr"]} were dropped'
    else:
        return
    options = '--per-class --score-thr 0' if per_class else '--score-thr 0'
    raise ValueError(f'{path}: {problem}; run `ovext detect` with {options}')


def _find_images(
    photos: list[dict], path: FilePath, images: list[dict], ann_path: FilePath
) -> dict[ImageId, ImageId]:
    """Map each photo's id to that of the image whose ``file_name`` ends as the photo's path does.

    The folders of two paths may disagree only if the annotations come from another machine.
    """
    by_name: dict[tuple, dict[tuple, list[dict]]] = defaultdict(lambda: defaultdict(list))
    for image in images:
        parts = path_parts(str(image.get('file_name', '')))
        by_name[parts[-1:]][parts].append(image)

    photo_of: dict[ImageId, dict] = {}
    for photo in photos:
        parts = path_parts(photo['file_name'])
        namesakes = by_name[parts[-1:]]
        endings = (parts[start:] for start in range(len(parts)))  # longest first
        found = next((namesakes[ending] for ending in endings if ending in namesakes), None) or [
            image
            for name in closest_paths(parts, namesakes)
            for image in namesakes[name]
            if name[-len(parts) :] == parts or is_foreign(image['file_name'])
        ]
        where = f'{path}: photo {photo["file_name"]}'
        if len(found) != 1:
            raise ValueError(f'{where} matches the file_name of {len(found)} images in {ann_path}')
        image = found[0]
        if any(image.get(key, photo[key]) != photo[key] for key in ('width', 'height')):
            raise ValueError(f'{where} has another size than image {image["id"]!r} of {ann_path}')
        if photo_of.setdefault(image['id'], photo) is not photo:
            raise ValueError(
                f'{where} and {photo_of[image["id"]]["file_name"]} both match '
                f'image {image["id"]!r} of {ann_path}'
            )
    return {photo['id']: image_id for image_id, photo in photo_of.items()}
