"""write training and validation files with novel classes held out"""

import argparse
from collections import Counter

from ..imports import lasting_imports

# The options that each kind of source takes.
_OPTIONS = {
    None: ('images', 'novel_classes', 'val_file', 'val_fraction', 'seed'),
    'ov-voc': ('image_sets', 'val_fraction', 'seed'),
    'ov-coco': (),
    'ov-lvis': (),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add('source', metavar='SOURCE', help="COCO, VOC or YOLO annotations, or a benchmark's folder")
    add('--out', required=True, metavar='DIR', help='gets train.json, train_base.json, val.json')
    add('--benchmark', choices=[name for name in _OPTIONS if name], help='use its files and split')
    add('--images', metavar='DIR', help='the photos, unless the format says where they are')
    add(
        '--novel-classes',
        nargs='+',
        action='extend',
        metavar='NAME',
        help='classes of SOURCE to hold out',
    )
    add('--val-file', metavar='ANNOTATIONS', help='validate on this, not on a part of SOURCE')
    add(
        '--image-sets',
        nargs='+',
        metavar='NAME',
        help="ov-voc's lists to train and validate on, or one to divide (default: train val)",
    )
    add('--val-fraction', type=float, metavar='F', help='the part to validate on (default: 0.2)')
    add('--seed', type=int, help='of the draw of that part (default: 0)')


def run(args: argparse.Namespace) -> int:
    options = {key: getattr(args, key) for keys in _OPTIONS.values() for key in keys}
    options = {key: value for key, value in options.items() if value is not None}
    for key in options:
        if key not in _OPTIONS[args.benchmark]:
            kind = f'with --benchmark {args.benchmark}' if args.benchmark else 'without --benchmark'
            raise ValueError(f'--{key.replace("_", "-")} has no meaning {kind}')
    divides = not args.val_file and (not args.benchmark or len(args.image_sets or ()) == 1)
    if not divides and options.keys() & {'val_fraction', 'seed'}:
        raise ValueError('--val-fraction and --seed have no meaning when there is a validation set')

    with lasting_imports():
        from mmdet_ovext.apis import split

    if args.benchmark is None:
        files = split.split_annotations(args.source, args.out, **options)
    elif args.benchmark == 'ov-voc':
        files = split.split_voc(args.source, args.out, **options)
    else:
        files = split.split_benchmark(args.benchmark, args.source, args.out)
    print(_describe(files))
    return 0


def _describe(files: dict[str, dict]) -> str:
    """Count what each file holds, and name the classes that cannot be learned or scored."""
    lines = []
    for name, dataset in files.items():
        splits = {category['id']: category['split'] for category in dataset['categories']}
        classes = Counter(splits.values())
        boxes = Counter(splits[box['category_id']] for box in dataset['annotations'])
        counts = [f'{boxes[s]} boxes of {classes[s]} {s} classes' for s in sorted(classes)]
        lines.append(f'{name}: {len(dataset["images"])} images, {", ".join(counts)}')
    for name, loss in [('train_base.json', 'to learn from'), ('val.json', 'to score')]:
        boxed = {box['category_id'] for box in files[name]['annotations'] if not box['iscrowd']}
        if empty := [c['name'] for c in files[name]['categories'] if c['id'] not in boxed]:
            more = f' and {len(empty) - 8} more' if len(empty) > 8 else ''
            lines.append(f'{name} has no box {loss} for: {", ".join(empty[:8])}{more}')
    return '\n'.join(lines)
