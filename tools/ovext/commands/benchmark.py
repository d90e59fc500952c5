"""compare models on absent classes, with and without sinks"""

import argparse
from typing import Any

from ..data_options import (
    add_asked_option,
    add_comparison_options,
    add_data_options,
    comparison_options,
    exit_status,
    probe_source,
)
from ..imports import lasting_imports
from ..options import add_device_options


class _Weights(argparse.Action):
    """Pair the weights with the model that was named last."""

    def __call__(self, parser: Any, args: Any, weights: Any, option: str | None = None) -> None:
        if not args.model or isinstance(args.model[-1], tuple):
            parser.error('each --weights must follow the --model that it is for')
        args.model[-1] = (args.model[-1], weights)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = 'example: ovext benchmark --model glip-t llmdet-t --ann val.json --images val/'
    parser.add_argument(
        '--out',
        default='outputs/benchmark',
        metavar='DIR',
        help='receives the tables, figures and answers (default: %(default)s)',
    )
    group = parser.add_argument_group('models')
    add = group.add_argument
    add(
        '--model',
        nargs='+',
        action='extend',
        default=[],
        metavar='M',
        help="names or configs, mmdet's own too (mmdet::PATH)",
    )
    add('--weights', action=_Weights, metavar='W', help='of the model before it, if not its own')
    add(
        '--results',
        nargs=2,
        action='append',
        default=[],
        metavar=('NAME', 'FILE'),
        help="a further row, from another detector's results; may be repeated",
    )
    add_device_options(group)
    add_asked_option(parser)
    add_data_options(parser)
    add_comparison_options(parser, "the defaults are each model's own")


def run(args: argparse.Namespace) -> int:
    with lasting_imports():
        from mmdet_ovext.apis.benchmark import OUTPUTS, run_benchmark
        from mmdet_ovext.evaluation.tables import ap_table

    if len(results := dict(args.results)) < len(args.results):
        raise ValueError('two --results have the same name')
    summary = run_benchmark(
        args.model,
        probe_source(args),
        args.out,
        results=results,
        asked=args.asked,
        device=args.device,
        precision=args.precision or 'fp32',
        **comparison_options(args),
    )
    print(f'{ap_table(summary["rows"])}\n\nWrote {", ".join(OUTPUTS)} in {args.out}')
    return exit_status(summary)
