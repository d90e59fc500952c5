"""plot the scores of base objects, novel objects and background"""

import argparse
from pathlib import Path
from typing import Any

from ..imports import lasting_imports


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        'results',
        nargs='+',
        metavar='RESULTS.json',
        help='for each model, a COCO results list or the output of detect',
    )
    add(
        '--ann',
        required=True,
        metavar='ANNOTATIONS',
        help='the true boxes: COCO, LVIS, VOC or YOLO',
    )
    names: dict[str, Any] = dict(nargs='+', action='extend', metavar='NAME')
    novel = parser.add_mutually_exclusive_group(required=True).add_argument
    novel('--novel-classes', **names, help='held out in training')
    novel(
        '--novel-where',
        nargs=2,
        metavar=('FIELD', 'VALUE'),
        help="or the categories with this field, such as LVIS's: frequency r",
    )
    add('--base-classes', **names, help='(default: all the others)')
    add('--names', **names, help='of the models (default: of their files)')
    add('--all-images', action='store_true', help='an image with no box in a list was run too')
    add('--out', required=True, metavar='DIR', help='for the plots and confidence.json')


def run(args: argparse.Namespace) -> int:
    stems = [Path(path).stem for path in args.results]
    names = args.names or (stems if len(set(stems)) == len(stems) else args.results)
    if not len(set(names)) == len(names) == len(args.results):
        raise ValueError(f'--names needs a different name for each of the {len(stems)} results')

    with lasting_imports():
        from mmdet_ovext.apis.confidence import (
            format_confidence,
            measure_confidence,
            save_confidence,
        )

    report = measure_confidence(
        dict(zip(names, args.results, strict=True)),
        args.ann,
        novel_classes=args.novel_classes or (),
        novel_where=dict([args.novel_where]) if args.novel_where else None,
        base_classes=args.base_classes,
        all_images=args.all_images,
    )
    paths = save_confidence(report, args.out)
    print(format_confidence(report))
    print(f'Wrote {", ".join(path.name for path in paths)} in {args.out}')
    return 0
