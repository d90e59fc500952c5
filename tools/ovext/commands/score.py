"""give AP at fixed false-positive rates for results"""

import argparse

from ..data_options import add_asked_option, add_data_options, data_options
from ..imports import lasting_imports


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add('results', metavar='RESULTS.json', help='a COCO results list, or the output of detect')
    add('--json', metavar='FILE', help='also write the figures to this file')
    add_asked_option(parser)
    add_data_options(parser)


def run(args: argparse.Namespace) -> int:
    with lasting_imports():
        from mmdet_ovext.apis import format_scores, score_results

    options = dict(data_options(args), asked=args.asked, out=args.json)
    print(format_scores(score_results(args.results, args.ann, **options)))
    return 0
