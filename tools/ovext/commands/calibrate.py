"""choose a threshold for a false-alarm rate, from empty footage"""

import argparse
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from ..console import say
from ..imports import lasting_imports
from ..options import (
    SOME_UNREADABLE,
    add_model_options,
    add_request_options,
    model_options,
    request_options,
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
    add_request_options(parser)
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
    options = {**request_options(args), **model_options(args)}
    with lasting_imports():
        from mmdet_ovext.apis.calibration import calibrate

    record = calibrate(
        args.inputs,
        alarm_rate=args.alarm_rate,
        out_file=args.out,
        frame_gap=args.frame_gap,
        **options,
    )
    say(_report(record, Path(args.out)))
    return SOME_UNREADABLE if record['unreadable'] else 0


def _report(record: dict, out: Path) -> Iterator[str]:
    from mmdet_ovext.apis.detect.summary import describe_passed_over
    from mmdet_ovext.formats.thresholds import format_threshold
    from mmdet_ovext.media.video import clock

    counts = record['images']
    yield (
        f'Threshold {format_threshold(record["score_thr"])}: with {record["confidence"]:.0%} '
        f'confidence, at most {100 * record["alarm_rate"]:g}% of empty images get any box.'
    )
    yield (
        f'Empty images: {counts["photos"]:,} photos and {counts["frames"]:,} video frames, '
        f'{counts["alarms"]:,} of them above it. Duplicates left out: {counts["duplicates"]:,}.'
    )
    if counts.get('taught'):
        yield f'Left out because the model was taught with them: {counts["taught"]:,}.'
    if record['passed_over']:
        yield describe_passed_over(Counter(record['passed_over']))
    if not counts['alarms'] and record['score_thr']:
        yield 'The highest-scoring image sets it. With more images it would usually be lower.'
    if record['score_thr'] < record['model_thr']:
        own = format_threshold(record['model_thr'])
        yield f"Below the model's own threshold, {own}, only the best box of an image is kept."
    yield 'This is a rate per image, for images like these: the same scenes, light and weather.'
    if counts['frames']:
        yield (
            f'It takes frames {record["frame_gap"]:g} s apart to be independent. If the scene '
            'changes more slowly than that, the true rate may be higher: raise --frame-gap.'
        )
    if record['highest']:
        folder = (out.parent / record['highest'][0]['picture']).parent
        yield f'Highest scores, drawn in {folder}. Remove an image only if it does hold a class:'
    for entry in record['highest']:
        time = f' at {clock(entry["seconds"])}' if 'seconds' in entry else ''
        yield f'  {entry["score"]:.3f} {entry["class"]}: {entry["file_name"]}{time}'
    yield f'Wrote {out}: pass it to `ovext detect` as --calibration'
