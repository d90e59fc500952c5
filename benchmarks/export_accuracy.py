"""An export against the model that it came from: their boxes, their COCO AP and their speed.

Photos of the export's size come first. The others are stretched to it, for both sides.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median

import hotcoco
import torch
from PIL import Image
from torchvision.ops import box_convert

from mmdet_ovext import OVInferencer
from mmdet_ovext.apis import read_image
from mmdet_ovext.apis.export import export_onnx
from mmdet_ovext.export.agreement import compare_detections
from mmdet_ovext.formats import read_json
from mmdet_ovext.models.detections import Detections


def photo_of_size(path: Path, size: tuple[int, int], folder: Path) -> Path:
    photo = Image.fromarray(read_image(path)[..., ::-1])
    if photo.size == size:
        return path
    photo.resize(size).save(stretched := folder / f'{path.stem}.png')
    return stretched


def run_file(python: str, file: Path, photos: Sequence[Path]) -> tuple[list[Detections], float]:
    """Return the file's answers in another process, and its median seconds."""
    script = Path(__file__).with_name('run_onnx.py')
    command = [python, '-I', script, file, torch.get_num_threads(), *photos]
    output = subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE).stdout
    rows = list(map(json.loads, output.splitlines()))
    answers = [
        Detections(torch.tensor(boxes).view(-1, 4), torch.tensor(scores), torch.tensor(labels))
        for boxes, scores, labels, _ in rows
    ]
    return answers, median(row[-1] for row in rows)


def average_precision(dataset: dict, answers: Sequence[Detections], size: tuple[int, int]) -> float:
    results = []
    for image, found in zip(dataset['images'], answers, strict=True):
        scale = torch.tensor([image['width'] / size[0], image['height'] / size[1]] * 2)
        boxes = box_convert(found.bboxes * scale, 'xyxy', 'xywh').tolist()
        ids = [dataset['categories'][label]['id'] for label in found.labels.tolist()]
        for box, score, category in zip(boxes, found.scores.tolist(), ids, strict=True):
            results.append(dict(image_id=image['id'], category_id=category, bbox=box, score=score))
    if not results:
        return 0
    truth = hotcoco.COCO(dataset)
    evaluation = hotcoco.COCOeval(truth, truth.load_res(results), 'bbox')
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation.stats[0]


def read_dataset(args: argparse.Namespace, size: tuple[int, int]) -> dict:
    dataset = read_json(args.annotations)
    images = sorted(dataset['images'], key=lambda x: ((x['width'], x['height']) != size, x['id']))
    categories = [x for x in dataset['categories'] if not args.classes or x['name'] in args.classes]
    shown, asked = ({x['id'] for x in items} for items in (images[: args.photos], categories))
    boxes = [x for x in dataset['annotations'] if x['image_id'] in shown]
    boxes = [x for x in boxes if x['category_id'] in asked]
    return dict(images=images[: args.photos], categories=categories, annotations=boxes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add('annotations', help='a COCO file')
    add('images', type=Path)
    add('--model', default='owlvit-b32')
    add('--weights')
    add('--classes', nargs='+', help='default: all')
    add('--size', nargs=2, type=int, default=(640, 480))
    add('--score-thr', type=float, default=0.001)
    add('--photos', type=int, help='default: all')
    add('--python', default=sys.executable, help='runs the file; it needs no torch')
    add('--out', type=Path, help='keep the export in this file')
    args = parser.parse_args()

    size, options = tuple(args.size), dict(model=args.model, weights=args.weights, device='cpu')
    dataset = read_dataset(args, size)
    names = [category['name'] for category in dataset['categories']]
    with tempfile.TemporaryDirectory() as folder:
        file = args.out or Path(folder, 'model.onnx')
        print(export_onnx(names, file, size=size, score_thr=args.score_thr, **options).agreement)
        originals = [args.images / image['file_name'] for image in dataset['images']]
        photos = [photo_of_size(path, size, Path(folder)) for path in originals]
        exported, file_seconds = run_file(args.python, file, photos)
        inferencer, own, seconds = OVInferencer(**options), [], []
        for photo in photos:
            start = time.perf_counter()
            [sample] = inferencer(photo, names, score_thr=args.score_thr)
            seconds.append(time.perf_counter() - start)
            own.append(Detections.from_instances(sample.pred_instances))
        megabytes = file.stat().st_size / 1e6

    checks = [
        compare_detections(*pair, side=max(size), score_thr=args.score_thr)
        for pair in zip(exported, own, strict=True)
    ]
    compared, unmatched, score_errors, box_errors = zip(*checks, strict=True)
    aps = [average_precision(dataset, answers, size) for answers in (own, exported)]
    print(
        f'{args.model}, {len(names)} names, {len(photos)} photos, {megabytes:.0f} MB\n'
        f'boxes: model {sum(len(x.scores) for x in own)}, '
        f'file {sum(len(x.scores) for x in exported)}; {sum(unmatched)} of {sum(compared)} differ, '
        f'the rest by at most {max(score_errors):.1g} in score and {max(box_errors):.1g} pixels\n'
        f'AP: model {aps[0]:.4f}, file {aps[1]:.4f}\n'
        f'median seconds a photo: model {median(seconds):.3f}, file {file_seconds:.3f}'
    )


if __name__ == '__main__':
    main()
