"""find the best attention sinks for a model on your data"""

import argparse
from pathlib import Path

from ..data_options import (
    add_comparison_options,
    add_data_options,
    comparison_options,
    exit_status,
    probe_source,
)
from ..imports import lasting_imports
from ..options import DEFAULT_SINK_MODEL, add_model_choice


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = 'example: ovext search-sinks --model llmdet-t --ann val.json --images val/'
    add = parser.add_argument
    add(
        '--out',
        default='outputs/search-sinks',
        metavar='DIR',
        help='receives sinks.py, the config of the winner, and plots (default: %(default)s)',
    )
    add(
        '--fpr',
        type=float,
        default=0.05,
        choices=(0.01, 0.05, 0.1, 0.25),
        help='compare AP at this false-positive rate (default: %(default)s)',
    )
    add(
        '--benchmark',
        metavar='DIR',
        help='an `ovext benchmark` of the candidates on other images: plot how well the two agree',
    )
    add_model_choice(parser, DEFAULT_SINK_MODEL)
    add_data_options(parser, max_images=64, positives_per_image=2, negatives_per_image=2)
    add_comparison_options(parser, 'by default 8 16 24 32, random mean brackets, and all rules')


def run(args: argparse.Namespace) -> int:
    with lasting_imports():
        from mmdet_ovext.apis.sink_search.search import CONFIG, format_search, search_sinks

    summary = search_sinks(
        args.model,
        probe_source(args),
        args.out,
        weights=args.weights,
        fpr=args.fpr,
        benchmark=args.benchmark,
        device=args.device,
        precision=args.precision or 'fp32',
        **comparison_options(args),
    )
    print(f'{format_search(summary)}\nIts config, for --model or _base_: {Path(args.out, CONFIG)}')
    return exit_status(summary)
