"""choose a threshold for a false-alarm rate, from empty footage"""

import argparse

from ..imports import lasting_imports
from ..options import (
    SOME_UNREADABLE,
    add_class_options,
    add_model_options,
    class_options,
    model_options,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = 'example: ovext calibrate empty/ --classes fox --alarm-rate 0.05 --out fox.json'
    add = parser.add_argument
    add(
        'inputs',
        nargs='+',
        metavar='EMPTY_IMAGE',
        help='photos, videos or folders that hold none of the classes',
    )
    add_class_options(parser)
    add(
        '--alarm-rate',
        type=float,
        required=True,
        metavar='R',
        help='the share of empty images that may get a box; 0.05 takes 59 images, 0.01 takes 299',
    )
    add('--out', required=True, metavar='FILE', help='the calibration, for detect --calibration')
    add(
        '--frame-gap',
        type=float,
        default=5.0,
        metavar='SECONDS',
        help='between the frames taken from a video (default: %(default)s)',
    )
    add_model_options(parser)


def run(args: argparse.Namespace) -> int:
    options = {**class_options(args), **model_options(args)}
    with lasting_imports():
        from mmdet_ovext.apis.calibration import calibrate

    record = calibrate(
        args.inputs,
        alarm_rate=args.alarm_rate,
        out_file=args.out,
        frame_gap=args.frame_gap,
        **options,
    )
    return SOME_UNREADABLE if record['unreadable'] else 0
