"""draw a fusion layer's attention over a photo, with and without sinks"""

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
    parser.epilog = 'example: ovext attention dog.jpg --classes dog tractor --per-class'
    add = parser.add_argument
    add('photo', metavar='PHOTO')
    add_class_options(parser)
    add(
        '--layer', type=int, default=0, metavar='N', help='the fusion layer (default: 0, the first)'
    )
    add(
        '--out',
        default='outputs/attention.png',
        metavar='FILE',
        help='a PNG, JPEG or WebP file (default: %(default)s)',
    )
    add_model_options(parser, DEFAULT_SINK_MODEL)


def run(args: argparse.Namespace) -> int:
    options = dict(layer=args.layer, **class_options(args), **model_options(args))
    with lasting_imports():
        from mmdet_ovext.apis.attention import save_attention

    save_attention(args.photo, out=args.out, **options)
    print(f'wrote {args.out}')
    return 0
