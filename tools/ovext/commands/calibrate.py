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
    add_zone_option,
    model_options,
    request_options,
)

_MARGIN = (
    'The footage is too short for the bursts of false alarms in it, so the threshold lies well '
    'above them, and will miss more.'
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = 'example: ovext calibrate empty/ --classes fox --alarm-rate 0.05 --out fox.json'
    add = parser.add_argument
    add(
        'inputs',
        nargs='+',
        metavar='EMPTY',
        help='photos, videos or folders that hold none of the classes',
    )
    add_request_options(parser)
    rate = parser.add_mutually_exclusive_group(required=True).add_argument
    rate(
        '--alarm-rate',
        type=float,
        metavar='R',
        help='the share of empty images that may get a box; 0.05 takes 59 scenes, 0.01 takes 299',
    )
    rate(
        '--alarms-per-day',
        type=float,
        metavar='N',
        help='the false visits that `ovext watch` may report; it takes 30 / N days of video',
    )
    add('--out', required=True, metavar='FILE', help='the file to give as --calibration')
    add(
        '--frame-gap',
        type=float,
        metavar='SECONDS',
        help='with --alarm-rate: between the frames taken from a video (default: 5)',
    )
    add(
        '--burst',
        type=float,
        metavar='B',
        help='with --alarms-per-day: the false visits in one burst, such as a shower, that the '
        'footage may have missed. The footage needed is in proportion to it (default: 10)',
    )
    add_zone_option(parser)
    add_model_options(parser)


def run(args: argparse.Namespace) -> int:
    options = {**request_options(args), **model_options(args)}
    with lasting_imports():
        from mmdet_ovext.apis.calibration import calibrate

    keys = ('alarm_rate', 'alarms_per_day', 'frame_gap', 'burst', 'zones')
    options.update({key: getattr(args, key) for key in keys})
    record = calibrate(args.inputs, out_file=args.out, **options)
    say(_report(record, Path(args.out)))
    return SOME_UNREADABLE if record['unreadable'] else 0


def _report(record: dict, out: Path) -> Iterator[str]:
    from mmdet_ovext.apis.detect.summary import describe_passed_over
    from mmdet_ovext.formats.thresholds import format_threshold
    from mmdet_ovext.media.video import clock

    daily = 'alarms_per_day' in record
    promise, *notes = _per_day(record) if daily else _per_image(record)
    threshold = format_threshold(record['score_thr'])
    yield f'Threshold {threshold}: with {record["confidence"]:.0%} confidence, {promise}.'
    yield from notes
    if record['passed_over']:
        yield describe_passed_over(Counter(record['passed_over']))
    if record['highest']:
        folder = (out.parent / record['highest'][0]['picture']).parent
        yield f'Highest scores, drawn in {folder}. Remove footage only if it does hold a class:'
    for entry in record['highest']:
        time = f' at {clock(entry["seconds"])}' if 'seconds' in entry else ''
        yield f'  {entry["score"]:.3f} {entry["class"]}: {entry["file_name"]}{time}'
    yield f'Wrote {out}: pass it to `ovext {"watch" if daily else "detect"}` as --calibration'


def _per_image(record: dict) -> Iterator[str]:
    from mmdet_ovext.formats.thresholds import format_threshold

    counts = record['images']
    yield f'at most {100 * record["alarm_rate"]:g}% of empty images get any box'
    yield (
        f'Empty images: {counts["photos"]:,} photos and {counts["frames"]:,} video frames, '
        f'{counts["alarms"]:,} of them above it. Duplicates left out: {counts["duplicates"]:,}.'
    )
    if counts.get('taught'):
        yield f'Left out because the model was taught with them: {counts["taught"]:,}.'
    if record['scenes'] < counts['photos'] + counts['frames']:
        yield f'A still scene or a burst counts once, and they hold {record["scenes"]:,}.'
    if supported := record.get('supported'):
        yield f'{_MARGIN} Without that margin, these images support a rate of {supported:g}.'
    elif not counts['alarms'] and record['score_thr']:
        yield 'The highest-scoring image sets it. With more images it would usually be lower.'
    if record['score_thr'] < record['model_thr']:
        own = format_threshold(record['model_thr'])
        yield f"Below the model's own threshold, {own}, only the best box of an image is kept."
    yield 'This is a rate per image, for images like these: the same scenes, light and weather.'


def _per_day(record: dict) -> Iterator[str]:
    from mmdet_ovext.apis.calibration.per_day import LEFT_OUT
    from mmdet_ovext.apis.promise import describe_duration
    from mmdet_ovext.evaluation.bursts import DAY

    counts, rate = record['footage'], record['alarms_per_day']
    seconds = counts['seconds']
    yield f'at most {rate:,.12g} false visits a day'
    yield f'Empty video: {describe_duration(seconds)}. Visits above it: {counts["alarms"]:,}.'
    yield from (f'Left out, as {why}: {counts[x]:,}.' for x, why in LEFT_OUT.items() if x in counts)
    if supported := record['supported']:
        more = describe_duration(seconds * (supported / rate - 1))
        yield (
            f'{_MARGIN} Without that margin, it supports {supported:.12g} a day, and this rate '
            f'needs {more} more.'
        )
    yield f'It allows for bursts of {record["burst"]:g} visits, in light and weather like these.'
    if seconds < DAY:
        yield 'The footage is shorter than a day, so it shows nothing of the other hours.'
