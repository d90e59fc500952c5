"""give AP at fixed false-positive rates for results"""

import argparse

from ..data_options import add_data_options, data_options, probe_source
from ..imports import lasting_imports


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add('results', metavar='RESULTS.json', help='a COCO results list, or the output of detect')
    add('--json', metavar='FILE', help='also write the figures to this file')
    add_data_options(parser)


def run(args: argparse.Namespace) -> int:
    with lasting_imports():
        from mmdet_ovext.apis import format_scores, score_results
        from mmdet_ovext.storage import refuse_overwriting, write_json

    if args.json:
        refuse_overwriting([args.results, *probe_source(args).files()], args.json)
    scores = score_results(args.results, args.ann, **data_options(args))
    print(format_scores(scores))
    if args.json:
        write_json(args.json, scores)
    return 0
