"""write a model and your classes as one ONNX file"""

import argparse
import os

from ..console import say
from ..imports import lasting_imports
from ..options import (
    add_model_options,
    add_request_options,
    add_threshold_options,
    model_options,
    request_options,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = 'example: ovext export --classes cat dog --size 1280 720 --out pets.onnx'
    add = parser.add_argument
    add_request_options(parser)
    add(
        '--size',
        nargs=2,
        type=int,
        required=True,
        metavar=('WIDTH', 'HEIGHT'),
        help='of the pictures that the file will take',
    )
    add('--out', required=True, metavar='FILE', help='the ONNX file')
    add_threshold_options(parser)
    add('--test-photo', metavar='FILE', help='to check the file on (default: a built-in photo)')
    add_model_options(parser)


def run(args: argparse.Namespace) -> int:
    options = {**request_options(args), **model_options(args)}
    with lasting_imports():
        from mmdet_ovext.apis.export import export_onnx
        from mmdet_ovext.formats.thresholds import format_threshold

    result = export_onnx(
        out_file=args.out,
        size=args.size,
        score_thr=args.score_thr,
        calibration=args.calibration,
        test_photo=args.test_photo,
        **options,
    )
    check, threshold = result.agreement, format_threshold(result.metadata['score_thr'])
    say(
        [
            f'Checked against the model: {check.compared - check.unmatched} of {check.compared} '
            f'boxes agree, within {check.score_error:.1g} in score and {check.box_error:.1g} px',
            f'Wrote {args.out}: {os.path.getsize(args.out) / 1e6:.0f} MB, for pictures of '
            f'{args.size[0]} x {args.size[1]}, with the score threshold {threshold}',
        ]
    )
    return 0
