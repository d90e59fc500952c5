"""Writers of the same boxes in each format and layout.

A photo is ``(subset, file name, PIL image, boxes)``, and a box ``(name, [x, y, width, height])``.
"""

import json
from xml.sax.saxutils import escape

import pytest
import yaml
from PIL import Image

NAMES = ('cat', 'cup', 'traffic cone')


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, Image.Image):
        content.save(path)
    else:
        path.write_bytes(content.encode())


def coco_text(photos, names, parent=False):
    categories = [dict(id=i, name=n, supercategory='things') for i, n in enumerate(names, start=1)]
    return json.dumps(
        dict(
            categories=[dict(id=0, name='things', supercategory='none')] * parent + categories,
            images=[
                dict(id=i, file_name=file, width=image.width, height=image.height)
                for i, (_, file, image, _) in enumerate(photos)
            ],
            annotations=[
                dict(image_id=i, category_id=names.index(name) + 1, bbox=box)
                for i, photo in enumerate(photos)
                for name, box in photo[3]
            ],
        )
    )


def xml_text(file, image, boxes):
    objects = ''.join(
        f'<object><name>{escape(name)}</name><difficult>0</difficult><bndbox><xmin>{x + 1}</xmin>'
        f'<ymin>{y + 1}</ymin><xmax>{x + w}</xmax><ymax>{y + h}</ymax></bndbox></object>\n'
        for name, (x, y, w, h) in boxes
    )
    size = f'<size><width>{image.width}</width><height>{image.height}</height></size>'
    return f'<annotation><filename>{file}</filename>{size}\n{objects}</annotation>'


def yolo_text(image, boxes, names, polygons=False):
    lines = []
    for name, (x, y, w, h) in boxes:
        row = (
            [x, y, x + w, y + h / 2, x + w / 2, y + h] if polygons else [x + w / 2, y + h / 2, w, h]
        )
        cells = (f'{value / image.size[i % 2]:.6f}' for i, value in enumerate(row))
        lines.append(f'{names.index(name)} {" ".join(cells)}\n')
    return ''.join(lines)


# The folders of a photo and of its labels, and what else there is. The subset fills the braces.
LAYOUTS = {
    'labelimg': ('images', 'annotations', 'xml'),
    'labelimg-beside': ('', '', 'xml'),
    'voc-devkit': ('JPEGImages', 'Annotations', 'xml sets'),
    'roboflow-voc': ('{}', '{}', 'xml'),
    'yolo': ('images/{}', 'labels/{}', 'txt yaml'),
    'yolo-classes': ('images', 'labels', 'txt classes'),
    'yolo-beside': ('', '', 'txt classes'),
    'roboflow-yolo': ('{}/images', '{}/labels', 'txt yaml climbing'),
    'roboflow-polygons': ('{}/images', '{}/labels', 'txt yaml climbing polygons'),
    'roboflow-coco': ('{}', '{}', 'export'),
    'coco': ('photos', '', 'json'),
}


def _write(layout, root, photos, names=NAMES):
    pictures, labels, features = LAYOUTS[layout]
    subsets = {photo[0]: [p for p in photos if p[0] == photo[0]] for photo in photos}
    keys = {subset: subset.replace('valid', 'val') for subset in subsets}
    for subset, file, image, boxes in photos:
        put(root / pictures.format(subset) / file, image)
        label = root / labels.format(subset) / file
        if 'xml' in features:
            put(label.with_suffix('.xml'), xml_text(file, image, boxes))
        if 'txt' in features and boxes:
            put(label.with_suffix('.txt'), yolo_text(image, boxes, names, 'polygons' in features))
    for subset, part in subsets.items():
        if 'sets' in features:
            stems = (photo[1].rpartition('.')[0] for photo in part)
            put(root / f'ImageSets/Main/{keys[subset]}.txt', '\n'.join(stems))
        if 'export' in features:
            put(root / subset / '_annotations.coco.json', coco_text(part, names, parent=True))
        if 'json' in features:
            put(root / f'{subset}.json', coco_text(part, names))
    if 'json' in features:
        put(root / 'all.json', coco_text(photos, names))
    if 'classes' in features:
        put(root / labels / 'classes.txt', '\n'.join(names) + '\n')
    if 'yaml' in features:
        start = '../' if 'climbing' in features else ''
        places = {key: start + pictures.format(subset) for subset, key in keys.items()}
        settings = {'test': '../test/images', **places, 'nc': len(names), 'names': list(names)}
        put(root / 'data.yaml', yaml.safe_dump(settings))
    return root


@pytest.fixture(scope='session')
def write():
    """Write photos under a folder, as ``write('yolo', folder, photos)``."""
    return _write


@pytest.fixture(params=[layout for layout in LAYOUTS if layout != 'coco'])
def layout(request):
    return request.param


@pytest.fixture
def photos():
    """Three photos to train on, one of them empty, two to validate on and one to test on."""
    wide, tall = Image.new('RGB', (64, 48)), Image.new('RGB', (30, 70))
    return [
        ('train', 'a.jpg', wide, [('cat', [0, 0, 64, 48]), ('cup', [7, 9, 11, 5])]),
        ('train', 'b.1.png', tall, [('traffic cone', [3, 40, 20, 29])]),
        ('train', 'c c.jpg', wide, []),
        ('valid', 'd.JPG', tall, [('cup', [1, 2, 3, 4]), ('traffic cone', [9, 9, 9, 9])]),
        ('valid', 'e.jpg', wide, [('cat', [33, 20, 31, 7])]),
        ('test', 'f.jpg', wide, [('cat', [5, 5, 1, 1])]),
    ]


@pytest.fixture(scope='session')
def content():
    """Reduce a data set, or photos, to each file name's size and boxes."""

    def content(data):
        if isinstance(data, list):
            return {file: (image.size, boxes) for _, file, image, boxes in data}
        names = {category['id']: category['name'] for category in data['categories']}
        return {
            image['file_name'].rpartition('/')[2]: (
                (image['width'], image['height']),
                [
                    (names[box['category_id']], box['bbox'])
                    for box in data['annotations']
                    if box['image_id'] == image['id']
                ],
            )
            for image in data['images']
        }

    return content
