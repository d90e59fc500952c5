"""write one HTML page that compares runs and shows their false positives"""

import argparse
import sys

from ..data_options import add_asked_option, add_data_options, data_options, probe_source
from ..imports import lasting_imports
from ..options import SOME_UNREADABLE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = 'example: ovext report a.json b.json --ann val.json --images photos/'
    add = parser.add_argument
    add(
        'runs',
        nargs='+',
        metavar='RUN',
        help='a folder of benchmark; or, with --ann, a COCO results list or the output of detect',
    )
    add('--out', default='outputs/report.html', metavar='FILE', help='default: %(default)s')
    add_asked_option(parser)
    add_data_options(parser, required=False)


def run(args: argparse.Namespace) -> int:
    with lasting_imports():
        from mmdet_ovext.apis.report import write_report

    if args.ann is None and any(data_options(args).values()):
        raise ValueError('the data options need --ann, and are for results files only')
    source = None if args.ann is None else probe_source(args)
    problems = write_report(args.runs, args.out, source, args.asked)
    for problem in problems:
        print(f'not in the gallery: {problem}', file=sys.stderr)
    print(f'wrote {args.out}')
    return SOME_UNREADABLE if problems else 0
