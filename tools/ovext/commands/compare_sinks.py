"""draw the boxes found without and with sinks, side by side"""

import argparse

from ..imports import lasting_imports
from ..options import (
    DEFAULT_SINK_MODEL,
    add_class_options,
    add_model_options,
    class_options,
    model_options,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = 'example: ovext compare-sinks dog.jpg skis.jpg --classes dog bus --per-class'
    add = parser.add_argument
    add('photos', nargs='+', metavar='PHOTO', help='each gets a row')
    add_class_options(parser)
    add('--score-thr', type=float, metavar='T', help="of both sides (default: the model's own)")
    add(
        '--out',
        default='outputs/compare-sinks.jpg',
        metavar='FILE',
        help='a PNG, JPEG or WebP file (default: %(default)s)',
    )
    add_model_options(parser, DEFAULT_SINK_MODEL)


def run(args: argparse.Namespace) -> int:
    options = dict(score_thr=args.score_thr, **class_options(args), **model_options(args))
    with lasting_imports():
        from mmdet_ovext.apis.sink_comparison import save_comparison

    save_comparison(args.photos, out=args.out, **options)
    print(f'wrote {args.out}')
    return 0
