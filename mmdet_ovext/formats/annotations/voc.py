"""PASCAL VOC's XML: the official layout with its image sets, or a folder that labelImg wrote."""

import math
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from mmdet.datasets import VOCDataset

from ...media.headers import upright_size
from ..records import FilePath
from .folders import (
    NUMBER,
    LabelledPhoto,
    absolute,
    assemble,
    is_photo,
    list_folder,
    note_left_out,
    note_unused,
    subset_of,
    swap_folder,
)
from .photos import path_parts

VOC_CLASSES = VOCDataset.METAINFO['classes']
_LABEL_FOLDERS = ('annotations', 'annotation', 'labels', 'xmls', 'xml')
_PHOTO_FOLDERS = ('JPEGImages', 'images', 'Images', 'photos')
_OFFICIAL = re.compile(r'VOC ?20(0[5-9]|1[0-2])')  # as in 'The VOC2007 Database'


@dataclass
class _XmlPhoto(LabelledPhoto):
    is_official: bool = False


def is_devkit(folder: Path) -> bool:
    """Tell whether a folder has the official layout, or holds years that do."""
    return any(folder.glob('VOC*/Annotations')) or (
        (folder / 'Annotations').is_dir() and (folder / 'ImageSets' / 'Main').is_dir()
    )


def voc_folder(path: FilePath) -> Path:
    """Return one year's folder, given that folder or a ``VOCdevkit`` with only one year."""
    found = sorted([*Path(path).glob('Annotations'), *Path(path).glob('VOC*/Annotations')])
    if not found:
        raise FileNotFoundError(f'{path}: not a VOC folder: it has no Annotations folder')
    if len(found) > 1:
        years = ', '.join(str(annotations.parent) for annotations in found)
        raise ValueError(f'{path} holds several data sets: give one of {years}')
    return found[0].parent


def read_image_set(listing: Path) -> dict:
    """Read the images that a file of ``ImageSets/Main`` lists.

    Images that are numbered as VOC's count as official even with no ``<source>``: stored
    benchmarks hold a hash of the 20 prompts that such a list has in release 0.3.0.
    """
    if not listing.is_file():
        raise FileNotFoundError(f'{listing}: no such file')
    if (sets := absolute(listing).parents[1]).name != 'ImageSets':
        raise ValueError(
            f'{listing}: a VOC image set must lie in ImageSets/Main, with Annotations beside '
            'ImageSets'
        )
    folder = voc_folder(sets.parent)
    listing = _listing(folder, listing.stem)
    numbered = all(map(NUMBER.fullmatch, _read_names(listing)))
    return _read_lists(folder, {None: listing}, official=numbered)


def read_voc(path: FilePath, image_set: str) -> dict:
    """Read the images of ``ImageSets/Main/<image_set>.txt`` in :func:`voc_folder`, as official VOC.

    Raises:
        FileNotFoundError: The list or an XML file is missing.
        ValueError: One of them is malformed.
    """
    folder = voc_folder(path)
    return _read_lists(folder, {None: _listing(folder, image_set)}, official=True)


def read_devkit(path: Path) -> dict:
    """Read a folder in the official layout, divided as its image sets say."""
    folder = voc_folder(path)
    lists = {name: _listing(folder, name) for name in ('train', 'val', 'test')}
    trainval = _listing(folder, 'trainval')
    if trainval.is_file() and not (lists['train'].is_file() and lists['val'].is_file()):
        lists = dict(train=trainval, test=lists['test'])
    found: dict = {name: file for name, file in lists.items() if _has_content(file)}
    if 'test' in found and (problem := _why_no_test(folder, found)):
        note_unused(problem)
        del found['test']
    if len(found) > 1:
        return _read_lists(folder, found, official=False)
    return read_folder(folder, _xml_files(folder), None)


def read_folder(folder: Path, files: list[Path], images: FilePath | None) -> dict:
    """Read XML files that lie anywhere in ``folder``."""
    index = _PhotoIndex(images)
    photos = [_read_xml(file, index, subset_of(file, folder)) for file in files]
    labelled = {photo.path for photo in photos}
    beside = index.within({path.parent for path in labelled})
    note_left_out(folder, 'photos without an XML file', beside - labelled)
    if _has_voc_classes(photos, official=False):
        return assemble(photos, _categories(VOC_CLASSES), folder)
    return _with_own_classes(photos, _names(photos), folder)


def _listing(folder: Path, image_set: str) -> Path:
    return folder / 'ImageSets' / 'Main' / f'{image_set}.txt'


def _has_content(file: Path) -> bool:
    return file.is_file() and bool(file.read_bytes().strip())


def _xml_files(folder: Path) -> list[Path]:
    return [file for file in list_folder(folder / 'Annotations') if file.suffix.lower() == '.xml']


def _why_no_test(folder: Path, lists: Mapping[str, Path]) -> str | None:
    """Excuse a test list that has no labels, or any faulty one that ``val`` makes needless."""
    listing = lists['test']
    try:
        names = _read_names(listing)
    except ValueError as error:
        return str(error) if 'val' in lists else None
    missing = [n for n in names if not os.path.isfile(folder / 'Annotations' / f'{n}.xml')]
    if len(missing) == len(names) or (missing and 'val' in lists):
        return f'{listing}: the image {missing[0]} has no XML file'
    if 'val' in lists:
        counts = Counter(name for file in lists.values() for name in _read_names(file))
        if repeated := [name for name in names if counts[name] > 1]:
            return f'{listing}: the image {repeated[0]} is listed twice, or in two sets'
    return None


def _read_lists(folder: Path, lists: Mapping[str | None, Path], *, official: bool) -> dict:
    """Read image sets. Their classes are VOC's 20, or else those of the whole folder."""
    index, photos = _PhotoIndex(None), {}
    for subset, listing in lists.items():
        for name in _read_names(listing):
            file = folder / 'Annotations' / f'{name}.xml'
            if not os.path.isfile(file):
                raise FileNotFoundError(f'{file}: no such file, though {listing} lists it')
            if file in photos:
                raise ValueError(f'{listing}: the image {name} is listed twice, or in two sets')
            photos[file] = _read_xml(file, index, subset)
    path = lists.get(None, folder)
    if _has_voc_classes(photos.values(), official=official):
        return assemble(photos.values(), _categories(VOC_CLASSES), path)
    others = (_read_xml(file, index, None) for file in _xml_files(folder) if file not in photos)
    return _with_own_classes(photos.values(), _names(photos.values()) | _names(others), path)


def _has_voc_classes(photos: Collection[_XmlPhoto], *, official: bool) -> bool:
    """Tell official VOC from a user's cats and dogs, in which nobody looked for the other 18."""
    official = official or all(photo.is_official for photo in photos)
    return official and _names(photos).issubset(VOC_CLASSES)


def _with_own_classes(photos: Iterable[LabelledPhoto], names: set[str], path: Path) -> dict:
    return assemble(photos, _categories(sorted(names)), path) | dict(implied_classes=True)


def _read_names(listing: Path) -> list[str]:
    if not listing.is_file():
        others = sorted(file.stem for file in listing.parent.glob('*.txt') if '_' not in file.stem)
        raise FileNotFoundError(f'{listing}: no such image set; this folder has {others}')
    text = listing.read_text('utf-8-sig', errors='replace')
    if '\ufffd' in text or '\0' in text:
        raise ValueError(f'{listing}: not UTF-8 text: save it as UTF-8')
    names = [line.strip() for line in text.splitlines() if line.strip()]
    if not names:
        raise ValueError(f'{listing}: the list is empty')
    if stray := next(filter(os.path.isabs, names), None):
        raise ValueError(
            f'{listing}: {stray!r} is a path: an image set lists names, such as 000012'
        )
    if all(name.split()[1:] in (['-1'], ['0'], ['1']) for name in names):
        raise ValueError(
            f"{listing}: {names[0]!r} is a line of one class's list: give an image set"
        )
    return names


def _names(photos: Iterable[LabelledPhoto]) -> set[str]:
    return {box['name'] for photo in photos for box in photo.boxes}


def _categories(names: Iterable[str]) -> list[dict]:
    return [dict(id=number, name=name) for number, name in enumerate(names, start=1)]


class _PhotoIndex:
    """Finds the photo of an XML file, listing each folder once."""

    def __init__(self, images: FilePath | None) -> None:
        self.given = [absolute(images)] if images else []
        self.places: dict[Path, list[Path]] = {}
        self.listings: dict[Path, dict[str, list[str]]] = {}

    def find(self, file: Path, stated: str) -> Path:
        """Go by the file's own name first: ``<filename>`` is stale once both have been renamed."""
        places = self._places(file.parent)
        for stem in (file.stem, os.path.splitext(stated)[0]):
            for folder in places:
                names = self._listing(folder).get(stem, [])
                if len(names) > 1 and stated not in names:
                    raise ValueError(f'its photo is ambiguous: {folder} has {" and ".join(names)}')
                if names:
                    return folder / (stated if stated in names else names[0])
        suffix = Path(stated).suffix if is_photo(stated) else '.jpg'
        likely = [folder for folder in places if self._listing(folder)]
        likely += [folder for folder in places if folder.name in _PHOTO_FOLDERS]
        return [*likely, *places][0] / (file.stem + suffix)

    def within(self, folders: Iterable[Path]) -> set[Path]:
        """List the photos of some folders."""
        return {f / n for f in folders for names in self._listing(f).values() for n in names}

    def _places(self, folder: Path) -> list[Path]:
        if folder not in self.places:
            own = absolute(folder)
            mirrors = [swap_folder(own, _LABEL_FOLDERS, name) for name in _PHOTO_FOLDERS]
            above = [own.parent] if own.name.lower() in _LABEL_FOLDERS else []
            self.places[folder] = list(dict.fromkeys([own, *mirrors, *above, *self.given]))
        return self.places[folder]

    def _listing(self, folder: Path) -> dict[str, list[str]]:
        if folder not in self.listings:
            self.listings[folder] = defaultdict(list)
            for name in sorted(os.listdir(folder)) if folder.is_dir() else ():
                if not name.startswith('.') and is_photo(name):
                    self.listings[folder][os.path.splitext(name)[0]].append(name)
        return self.listings[folder]


def _read_xml(file: Path, index: _PhotoIndex, subset: str | None) -> _XmlPhoto:
    """Read one photo's boxes. The parts of a person are left out."""
    try:
        root = ElementTree.parse(file).getroot()
        if root.tag != 'annotation':
            raise ValueError(f'not VOC XML: its root is <{root.tag}>, not <annotation>')
        stated = path_parts(root.findtext('filename', '').strip())
        photo = index.find(file, stated[-1] if stated else '')
        boxes = [_read_box(element) for element in root.findall('object')]
        source = ' '.join(_text(root, key, 'source') or '' for key in ('database', 'annotation'))
        return _XmlPhoto(photo, *_size(root, photo), boxes, subset, bool(_OFFICIAL.search(source)))
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise ValueError(f'{file}: {error}') from None


def _read_box(element: ElementTree.Element) -> dict:
    """Difficult boxes are crowds, so they need not be found and are not trained on."""
    name = unicodedata.normalize('NFC', ' '.join(element.findtext('name', '').split()))
    if not name:
        raise ValueError('an <object> has no <name>')
    x1, y1, x2, y2 = (_number(element, key, 'bndbox') for key in ('xmin', 'ymin', 'xmax', 'ymax'))
    if x2 < x1 or y2 < y1:
        raise ValueError(f'the box of a {name} ends before it starts')
    if x2 <= 1 and y2 <= 1 and any(value % 1 for value in (x1, y1, x2, y2)):
        raise ValueError(f"the box of a {name} looks normalised; VOC's corners are in pixels")
    flag = element.findtext('difficult', '').strip().lower()
    if flag in ('', 'unspecified', 'false', 'true'):
        difficult = flag == 'true'
    else:
        difficult = _number(element, 'difficult') != 0
    bbox = [x1 - 1, y1 - 1, x2 - x1 + 1, y2 - y1 + 1]  # VOC counts from 1 and includes both ends
    return dict(name=name, bbox=bbox, iscrowd=int(difficult))


def _size(root: ElementTree.Element, photo: Path) -> tuple[int, int]:
    sides = []
    for key in ('width', 'height'):
        if (_text(root, key, 'size') or '').strip() in ('', '0') and photo.is_file():
            return upright_size(photo)  # labelImg can write a size of 0
        if (side := _number(root, key, 'size')) < 1 or side % 1:
            raise ValueError(f'<size/{key}> must be a size in pixels, got {side:g}')
        sides.append(int(side))
    return sides[0], sides[1]


def _text(element: ElementTree.Element, key: str, group: str | None) -> str | None:
    """Look up ``group/key`` in two steps, which is far faster than ElementTree's paths."""
    parent = element.find(group) if group else element
    return None if parent is None else parent.findtext(key)


def _number(element: ElementTree.Element, key: str, group: str | None = None) -> float:
    text = _text(element, key, group)
    try:
        if math.isfinite(number := float(text or '')):
            return number
    except ValueError:
        pass
    raise ValueError(f'<{f"{group}/{key}" if group else key}> must be a number, got {text!r}')
