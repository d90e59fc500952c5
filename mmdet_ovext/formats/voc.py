"""PASCAL VOC's XML annotations, read as a COCO data set."""

import math
import re
from pathlib import Path
from xml.etree import ElementTree

from mmdet.datasets import VOCDataset

from .annotations import check_annotations
from .records import FilePath

CATEGORY_IDS = {name: i for i, name in enumerate(VOCDataset.METAINFO['classes'], start=1)}


def voc_folder(path: FilePath) -> Path:
    """Return one year's folder, given that folder or a ``VOCdevkit`` with only one year."""
    found = sorted([*Path(path).glob('Annotations'), *Path(path).glob('VOC*/Annotations')])
    if not found:
        raise FileNotFoundError(f'{path}: not a VOC folder: it has no Annotations folder')
    if len(found) > 1:
        years = ', '.join(str(annotations.parent) for annotations in found)
        raise ValueError(f'{path} holds several data sets: give one of {years}')
    return found[0].parent


def read_voc(path: FilePath, image_set: str) -> dict:
    """Read the images of ``ImageSets/Main/<image_set>.txt``, with VOC's 20 classes.

    Args:
        path: See :func:`voc_folder`.
        image_set: Such as ``'train'``, ``'val'`` or ``'trainval'``.

    Returns:
        The data set as ``read_annotations`` gives it. File names are relative to ``JPEGImages``,
        and an image's id is the digits of its name. Difficult boxes are crowds, so they need not
        be found and are not trained on. The parts of a person are left out.

    Raises:
        FileNotFoundError: The list or an XML file is missing.
        ValueError: One of them is malformed.
    """
    folder = voc_folder(path)
    listing = folder / 'ImageSets' / 'Main' / f'{image_set}.txt'
    images, annotations = [], []
    for name in _read_names(listing):
        file = folder / 'Annotations' / f'{name}.xml'
        if not file.is_file():
            raise FileNotFoundError(f'{file}: no such file, though {listing} lists it')
        try:
            root = ElementTree.parse(file).getroot()
            size = {key: _size(root, f'size/{key}') for key in ('width', 'height')}
            boxes = [_read_box(element) for element in root.findall('object')]
        except (ElementTree.ParseError, ValueError) as error:
            raise ValueError(f'{file}: {error}') from None
        images.append(dict(id=int(name), file_name=f'{name}.jpg', **size))
        annotations += [dict(box, image_id=int(name)) for box in boxes]
    categories = [dict(id=i, name=name) for name, i in CATEGORY_IDS.items()]
    dataset = dict(images=images, annotations=annotations, categories=categories)
    return check_annotations(dataset, listing)


def _read_names(listing: Path) -> list[str]:
    if not listing.is_file():
        others = sorted(file.stem for file in listing.parent.glob('*.txt') if '_' not in file.stem)
        raise FileNotFoundError(f'{listing}: no such image set; this folder has {others}')
    names = listing.read_text('utf-8-sig', errors='replace').split()
    if not names:
        raise ValueError(f'{listing}: the list is empty')
    for name in names:
        if not re.fullmatch(r'[0-9]+(_[0-9]+)?', name):
            raise ValueError(
                f'{listing}: {name!r} is not the name of a VOC image, such as 000012 or '
                '2008_000002, in UTF-8'
            )
    return names


def _read_box(element: ElementTree.Element) -> dict:
    name = element.findtext('name', '').strip()
    if name not in CATEGORY_IDS:
        raise ValueError(f"{name!r} is not one of VOC's 20 classes")
    x1, y1, x2, y2 = (_number(element, f'bndbox/{key}') for key in ('xmin', 'ymin', 'xmax', 'ymax'))
    if x2 < x1 or y2 < y1:
        raise ValueError(f'the box of a {name} ends before it starts')
    difficult = element.find('difficult') is not None and _number(element, 'difficult') != 0
    bbox = [x1 - 1, y1 - 1, x2 - x1 + 1, y2 - y1 + 1]  # VOC counts from 1 and includes both ends
    return dict(category_id=CATEGORY_IDS[name], bbox=bbox, iscrowd=int(difficult))


def _size(element: ElementTree.Element, key: str) -> float:
    if (size := _number(element, key)) < 1 or size % 1:
        raise ValueError(f'<{key}> must be a size in pixels, got {size:g}')
    return size


def _number(element: ElementTree.Element, key: str) -> float:
    text = element.findtext(key)
    try:
        if math.isfinite(number := float(text or '')):
            return number
    except ValueError:
        pass
    raise ValueError(f'<{key}> must be a number, got {text!r}')
