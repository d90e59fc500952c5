"""list a benchmark's prompts, for any other detector"""

import argparse

from ..data_options import add_data_options, data_options
from ..imports import lasting_imports


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = 'example: ovext probes --ann val.json --out probes.json'
    parser.add_argument('--out', required=True, metavar='FILE', help='the JSON file to write')
    add_data_options(parser)


def run(args: argparse.Namespace) -> int:
    with lasting_imports():
        from mmdet_ovext.apis.scoring import write_probes

    data = write_probes(args.out, args.ann, **data_options(args))
    print(
        f'{args.out}: {len(data.prompts()):,} prompts on {len(data.probes):,} images. Ask each one '
        f'alone, then give `ovext score` the results and --asked {args.out}.'
    )
    return 0
