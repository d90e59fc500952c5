"""How often ``min_object`` finds small objects in 4K scenes, against a crop around each.

    python benchmarks/small_objects.py data/voc07/val.json data/voc07/images

A scene is a mosaic of photos that hold none of the classes. Photos of one object each are shrunk
until that object measures about ``--size`` pixels, and are pasted at random places.
"""

import argparse
import random
from collections import Counter, defaultdict
from itertools import product
from pathlib import Path

import torch
from mmengine.structures import InstanceData
from PIL import Image
from torchvision.ops import box_area, box_iou

from mmdet_ovext import OVInferencer
from mmdet_ovext.apis import read_image
from mmdet_ovext.apis.inference.request import make_request
from mmdet_ovext.apis.inference.selection import select_boxes
from mmdet_ovext.apis.inference.tiles import Window
from mmdet_ovext.formats import read_annotations

CLASSES = ('cat', 'dog', 'horse', 'bus', 'bird', 'train')
WIDTH, HEIGHT = 3840, 2160
COLUMNS, ROWS = 6, 3  # cells of one object each, which share no edge with the tiles
CROP = 4  # its side, in multiples of the size of the object in its middle

Pasted = tuple[str, torch.Tensor]  # a class and a (1, 4) box


def make_scene(
    objects: list[tuple[Path, str, list[float]]], plain: list[Path], size: int, rng: random.Random
) -> tuple[Image.Image, list[Pasted]]:
    scene, pasted = Image.new('RGB', (WIDTH, HEIGHT)), []
    for corner in product(range(0, WIDTH, HEIGHT // 2), (0, HEIGHT // 2)):
        scene.paste(Image.open(rng.choice(plain)).resize((HEIGHT // 2,) * 2), corner)
    cell_width, cell_height = WIDTH // COLUMNS, HEIGHT // ROWS
    for cell in range(COLUMNS * ROWS):
        path, name, (x, y, w, h) = objects.pop()
        photo, scale = Image.open(path), size / (w * h) ** 0.5
        photo_size = round(photo.width * scale), round(photo.height * scale)
        left = cell % COLUMNS * cell_width + rng.randrange(cell_width - photo_size[0])
        top = cell // COLUMNS * cell_height + rng.randrange(cell_height - photo_size[1])
        scene.paste(photo.resize(photo_size), (left, top))
        box = torch.tensor([[x, y, x + w, y + h]]) * scale + torch.tensor([left, top] * 2)
        pasted.append((name, box))
    return scene, pasted


def count(inferencer: OVInferencer, scene: Image.Image, pasted: list[Pasted], size: int) -> Counter:
    """Count the objects found in each way, and those with more boxes than any one tile gives."""
    image, request = read_image(scene), inferencer.accept(make_request(CLASSES, min_object=size))

    def answer(window: Window) -> InstanceData:
        x1, y1, x2, y2 = window
        return inferencer.run(image[y1:y2, x1:x2], request).pred_instances

    windows = inferencer.windows(WIDTH, HEIGHT, request)
    answers = list(map(answer, windows))
    tiled = select_boxes(answers, windows, request)
    alone = [select_boxes([a], [w], request) for a, w in zip(answers, windows, strict=True)]
    totals, side = Counter(objects=len(pasted)), CROP * size
    for name, box in pasted:
        left, top = ((box[0, :2] + box[0, 2:] - side) / 2).round().int().tolist()
        left, top = min(max(left, 0), WIDTH - side), min(max(top, 0), HEIGHT - side)
        window = left, top, left + side, top + side
        crop = select_boxes([answer(window)], [window], request)
        for way, found in dict(whole=alone[0], crop=crop, tiled=tiled).items():
            boxes = found.bboxes[found.labels == CLASSES.index(name)]
            totals[f'found, {way}'] += bool((box_iou(boxes, box) > 0.5).any())
            totals[f'with a second box, {way}'] += boxes_on(box, found) > 1
        most = max(1, *(boxes_on(box, found) for found in alone))
        totals['counted twice at a seam'] += boxes_on(box, tiled) > most
    return totals


def boxes_on(box: torch.Tensor, found: InstanceData) -> int:
    """Count the boxes of any class that lie mostly inside ``box``."""
    inside = found.bboxes.clamp(box[:, :2].repeat(1, 2), box[:, 2:].repeat(1, 2))
    return int((box_area(inside) > box_area(found.bboxes) / 2).sum())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('annotations')
    parser.add_argument('images', type=Path)
    parser.add_argument('--model', default='owlvit-b32')
    parser.add_argument('--precision', default='fp32')
    parser.add_argument('--size', type=int, default=100)
    parser.add_argument('--scenes', type=int, default=4)
    parser.add_argument('--seed', type=int, default=0)
    args = parser.parse_args()

    dataset, boxes = read_annotations(args.annotations), defaultdict(list)
    names = {category['id']: category['name'] for category in dataset['categories']}
    for box in dataset['annotations']:
        boxes[box['image_id']].append((names[box['category_id']], box['bbox']))
    objects, plain = [], []
    for image in dataset['images']:
        path = args.images / image['file_name']
        own = [box for box in boxes[image['id']] if box[0] in CLASSES]
        if not own:
            plain.append(path)
        elif len(own) == 1 and (own[0][1][2] * own[0][1][3]) ** 0.5 > max(args.size, 120):
            objects.append((path, *own[0]))
    (rng := random.Random(args.seed)).shuffle(objects)

    inferencer, totals = OVInferencer(args.model, precision=args.precision), Counter[str]()
    for _ in range(args.scenes):
        totals.update(count(inferencer, *make_scene(objects, plain, args.size, rng), args.size))
    for key, number in totals.items():
        print(f'{key}: {number}')


if __name__ == '__main__':
    main()
