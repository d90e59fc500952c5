"""watch streams, devices and videos, and print one start and one end for each visit"""

import argparse
import json
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, redirect_stdout
from pathlib import Path

from ..console import INTERRUPTED, has_reader, say
from ..imports import lasting_imports
from ..options import (
    SOME_UNREADABLE,
    add_model_options,
    add_request_options,
    add_threshold_options,
    add_zone_option,
    model_options,
    request_options,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = 'example: ovext watch rtsp://user:password@camera/stream --classes person fox'
    add = parser.add_argument
    add(
        'sources',
        nargs='+',
        metavar='SOURCE',
        help="a stream's URL, a device such as 0 or /dev/video0, a video, or a folder of videos",
    )
    add_request_options(parser)
    add_zone_option(parser)
    add(
        '--out',
        default='outputs/watch',
        metavar='DIR',
        help='receives the events, pictures and clips (default: %(default)s)',
    )
    add_threshold_options(parser, 'a box above T, from 0 to 1, starts a visit')
    add(
        '--max-disk',
        type=float,
        default=2000,
        metavar='MB',
        help='the most that DIR takes; the oldest pictures and clips go (default: %(default)s)',
    )
    add_model_options(parser)


def run(args: argparse.Namespace) -> int:
    if any('://' in name for name in (*(args.classes or ()), *(args.ignore or ()))):
        raise ValueError('a URL is no class name: give sources before --classes and --ignore')
    options = {**request_options(args), **model_options(args)}
    stdout, stop, status, visits = sys.stdout, threading.Event(), 0, 0
    with redirect_stdout(sys.stderr):  # stdout is for events alone
        with lasting_imports():
            from mmdet_ovext.apis.watch.command import watch
            from mmdet_ovext.apis.watch.outputs import EVENTS_FILE

        events = watch(
            args.sources,
            out_dir=args.out,
            zones=args.zones,
            score_thr=args.score_thr,
            calibration=args.calibration,
            max_disk=args.max_disk,
            stop=stop,
            **options,
        )
        kept = f'Every event is in {Path(args.out, EVENTS_FILE)}'
        say(['Watching. Ctrl-C stops.'])
        with _stopping(stop) as signals, closing(events):
            for event in events:
                try:
                    print(json.dumps(event), file=stdout, flush=True)
                except OSError as error:
                    raise OSError(f'stdout: {error.strerror}. {kept}') from error
                if not (has_reader(stdout) or stop.is_set()):  # Ctrl-C ends the reader too
                    raise OSError(f'stdout was closed, so alarms would reach nobody. {kept}')
                visits += event['event'] == 'start'
                status = SOME_UNREADABLE if event['event'] == 'unreadable' else status
        say([f'{"Stopped" if signals else "Done"}. Visits: {visits}. {kept}'])
    return INTERRUPTED if signal.SIGINT in signals else status


@contextmanager
def _stopping(stop: threading.Event) -> Iterator[list[int]]:
    """Let Ctrl-C and SIGTERM end the run between two frames. A second one ends it at once."""
    received: list[int] = []

    def handle(number: int, _: object) -> None:
        if received:
            raise KeyboardInterrupt
        received.append(number)
        stop.set()

    before = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
