"""Tell the format of some annotations from their path, and read them."""

import os
from pathlib import Path

from ...prompts.files import YAML_SUFFIXES
from ..records import FilePath
from . import coco_files, voc, yolo
from .folders import list_folder
from .selection import Subset, only_subset
from .yolo_classes import find_settings_file


def read_annotations(
    path: FilePath,
    *,
    subset: Subset | None = None,
    images: FilePath | None = None,
    with_files: bool = True,
    keep_parents: bool = False,
) -> dict:
    """Read annotations of any format as a COCO data set, and check every record.

    Args:
        path: A COCO or LVIS file, a VOC image set, YOLO's ``data.yaml``, or a folder of VOC XML
            files, of YOLO labels or of a Roboflow export.
        subset: Keep only this part, if the data set has a division of its own.
        images: Where the photos of VOC or YOLO labels are, if the layout does not say.
        with_files: Whether every image of a JSON file must give ``file_name``, ``width`` and
            ``height``. Scoring needs none of them.
        keep_parents: Take a COCO file's parent categories for classes, as release 0.3.0 did.

    Returns:
        The data set, with ``info``, ``area`` and ``iscrowd`` filled in where they are missing.
        Annotations are renumbered from 1, since pycocotools takes a match with id 0 for no match.
        An LVIS image's ``file_name`` is the end of its ``coco_url``, as in ``val2017/x.jpg``.
        Where the format tells them, ``photo_folder`` is what the file names start from, and
        ``subsets`` has the image ids of ``'train'``, ``'val'`` and ``'test'``.
        ``parent_categories`` has the categories that were dropped as parents, if any were.
        ``implied_classes`` is set if the format has no class list, so that a class with no box
        is missing.

    Raises:
        FileNotFoundError: A file is missing.
        ValueError: A record is malformed, repeats an id or a class name, or refers to an unknown
            image or category; or the boxes follow another convention than the format's.
    """
    suffix = Path(path).suffix.lower()
    if os.path.isdir(path):
        dataset = _read_folder(Path(path), images)
    elif suffix in YAML_SUFFIXES:
        dataset = yolo.read_settings_file(Path(path))
    elif suffix == '.txt' and Path(os.path.abspath(path)).parent.name == 'Main':
        dataset = voc.read_image_set(Path(path))
    elif suffix in ('.xml', '.txt') and os.path.isfile(path) and not _opens_as_json(path):
        raise ValueError(
            f'{path}: give the folder of the VOC or YOLO labels, not one file; '
            'a VOC image set must lie in ImageSets/Main'
        )
    else:
        dataset = coco_files.read_file(path, with_files=with_files, keep_parents=keep_parents)
    return dataset if subset is None else only_subset(dataset, subset, path)


def _opens_as_json(path: FilePath) -> bool:
    with open(path, 'rb') as file:
        return b'{' in file.read(16)


def _read_folder(folder: Path, images: FilePath | None) -> dict:
    if settings := find_settings_file(folder):
        return yolo.read_settings_file(settings)
    if exports := coco_files.find_exports(folder):
        return coco_files.read_exports(exports, folder)
    if voc.is_devkit(folder):
        return voc.read_devkit(folder)
    files = list_folder(folder)
    if labels := [file for file in files if file.suffix.lower() == '.xml']:
        return voc.read_folder(folder, labels, images)
    if any(map(yolo.is_label, files)):
        return yolo.read_folder(folder, files, images)
    found = [file for file in files if file.suffix.lower() == '.json']
    hint = f'; a COCO file is given by its own path, such as {found[0]}' if found else ''
    raise ValueError(
        f'{folder}: this folder has no VOC XML files, YOLO labels or {coco_files.EXPORT}{hint}'
    )
