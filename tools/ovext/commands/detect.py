"""find the classes you name in photos"""

import argparse

from ..options import add_model_options, model_options

SOME_UNREADABLE = 1  # an exit status


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = 'example: ovext detect photos/ --classes cat "traffic light" --out found/'
    add = parser.add_argument
    add('inputs', nargs='+', metavar='INPUT', help='photos, or folders to search at any depth')
    add(
        '--classes',
        nargs='+',
        action='extend',
        required=True,
        metavar='NAME',
        help='what to look for; quote a name of several words',
    )
    add(
        '--out',
        default='outputs/detect',
        metavar='DIR',
        help='receives detections.json and drawn/ (default: %(default)s)',
    )
    add(
        '--score-thr',
        type=float,
        metavar='T',
        help="keep boxes that score above T, from 0 to 1 (default: the model's own)",
    )
    add('--per-class', action='store_true', help='ask for each class in a prompt of its own')
    add_model_options(parser)


def run(args: argparse.Namespace) -> int:
    from mmdet_ovext.apis import detect_photos

    dataset = detect_photos(
        args.inputs,
        args.classes,
        args.out,
        per_class=args.per_class,
        score_thr=args.score_thr,
        **model_options(args),
    )
    return SOME_UNREADABLE if dataset['info']['unreadable'] else 0
