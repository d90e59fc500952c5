"""write training and validation files with novel classes held out"""

import argparse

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
    add('source', metavar='SOURCE', help="a COCO-format file, or a benchmark's download folder")
    add('--out', required=True, metavar='DIR', help='gets train.json, train_base.json, val.json')
    add('--benchmark', choices=[name for name in _OPTIONS if name], help='use its files and split')
    add('--images', metavar='DIR', help='the photos of a file of your own; linked as OUT/images')
    add(
        '--novel-classes',
        nargs='+',
        action='extend',
        metavar='NAME',
        help='classes of that file to hold out',
    )
    add('--val-file', metavar='FILE', help='validate on this, not on a part of SOURCE')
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
    if not args.benchmark and not args.images:
        raise ValueError('give --images with a file of your own, or --benchmark with a download')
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
    print(split.describe_split(files))
    return 0
