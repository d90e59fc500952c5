"""find the classes you name in photos and videos"""

import argparse

from ..console import say
from ..imports import lasting_imports
from ..options import (
    SOME_UNREADABLE,
    add_model_options,
    add_request_options,
    add_threshold_options,
    model_options,
    request_options,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = 'example: ovext detect photos/ --classes cat "traffic light" --out found/'
    add = parser.add_argument
    add('inputs', nargs='+', metavar='INPUT', help='photos, videos, or folders to search for them')
    add_request_options(parser)
    add(
        '--out',
        default='outputs/detect',
        metavar='DIR',
        help='receives the results; a killed run continues there (default: %(default)s)',
    )
    add_threshold_options(parser)
    add(
        '--frame-stride',
        type=int,
        default=1,
        metavar='N',
        help='examine every N-th frame of a video (default: %(default)s)',
    )
    add('--no-draw', action='store_true', help='write no pictures or videos')
    add('--save-frames', action='store_true', help='write the examined frames too, without boxes')
    add('--format', choices=['megadetector'], help='also write the file that Timelapse reads')
    add_model_options(parser)


def run(args: argparse.Namespace) -> int:
    options = {**request_options(args), **model_options(args)}
    with lasting_imports():
        from mmdet_ovext.apis.detect.command import FRAMES_FOLDER, PICTURES_FOLDER, run_detection
        from mmdet_ovext.apis.detect.outputs import output_signatures

    totals = run_detection(
        args.inputs,
        out_dir=args.out,
        score_thr=args.score_thr,
        calibration=args.calibration,
        frame_stride=args.frame_stride,
        draw=not args.no_draw,
        save_frames=args.save_frames,
        format=args.format,
        on_file=say,
        **options,
    )
    written = [
        *output_signatures(args.format),
        *[f'{PICTURES_FOLDER}/'] * (not args.no_draw),
        *[f'{FRAMES_FOLDER}/'] * args.save_frames,
    ]
    say([*totals.lines(), f'Wrote to {args.out}: {", ".join(written)}'])
    return SOME_UNREADABLE if totals.unreadable or totals.damaged else 0
