"""draw a fusion layer's attention over a photo, with and without sinks"""

import argparse

from ..options import add_model_options, model_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = 'example: ovext attention dog.jpg --classes dog tractor --per-class'
    add = parser.add_argument
    add('photo', metavar='PHOTO')
    add(
        '--classes',
        nargs='+',
        action='extend',
        required=True,
        metavar='NAME',
        help='each gets a row of maps; quote a name of several words',
    )
    add('--per-class', action='store_true', help='ask for each class in a prompt of its own')
    add(
        '--layer', type=int, default=0, metavar='N', help='the fusion layer (default: 0, the first)'
    )
    add(
        '--out',
        default='outputs/attention.png',
        metavar='FILE',
        help='a PNG, JPEG or WebP file (default: %(default)s)',
    )
    add_model_options(parser)


def run(args: argparse.Namespace) -> int:
    from mmdet_ovext.apis.attention import save_attention

    options = dict(layer=args.layer, per_class=args.per_class, **model_options(args))
    save_attention(args.photo, args.classes, args.out, **options)
    print(f'wrote {args.out}')
    return 0
