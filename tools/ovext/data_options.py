"""The options that choose a benchmark's data, and those that list sink settings to compare."""

import argparse
import sys
from functools import partial
from typing import TYPE_CHECKING

from .options import SINK_DISCARDS, SINK_INIT_HELP, SOME_UNREADABLE, sink_init

if TYPE_CHECKING:
    from mmdet_ovext.formats import ProbeSource

_DRAWS = dict(
    max_images='images',
    positives_per_image='present classes of each image',
    negatives_per_image='absent classes of each image',
)


def add_data_options(parser: argparse.ArgumentParser, required: bool = True, **sizes: int) -> None:
    """Add the options of a ``ProbeSource``. ``sizes`` gives its draws a default other than all."""
    add = parser.add_argument_group('data').add_argument
    add(
        '--ann',
        required=required,
        metavar='ANNOTATIONS',
        help='the true boxes: COCO or LVIS JSON, a VOC image set, data.yaml, or a folder of labels',
    )
    add('--images', metavar='DIR', help='the photos, unless the format says where they are')
    add(
        '--pope',
        nargs='+',
        default=(),
        metavar='PATH',
        help="ask the questions of these POPE files, or of the three in POPE's folder",
    )
    add('--classes', nargs='+', action='extend', metavar='NAME', help='ask only for these classes')
    add('--available-only', action='store_true', help='leave out images whose photo is missing')
    for key, what in _DRAWS.items():
        add(
            f'--{key.replace("_", "-")}',
            type=int,
            default=sizes.get(key),
            metavar='N',
            help=f'keep N {what}, drawn at random (default: {sizes.get(key, "all")})',
        )
    add('--seed', type=int, default=0, help='of those draws (default: %(default)s)')


def add_asked_option(parser: argparse.ArgumentParser) -> None:
    """Add the option that says which prompts are behind a results list."""
    parser.add_argument(
        '--asked',
        metavar='FILE|all',
        help='if a results list has prompts with no box: the file of `ovext probes` that the '
        'detector answered, or all',
    )


def data_options(args: argparse.Namespace) -> dict:
    """Return those options, but for ``--ann``, as fields of ``ProbeSource``."""
    keys = ('images', 'pope', 'classes', 'available_only', *_DRAWS, 'seed')
    return {key: getattr(args, key) for key in keys}


def probe_source(args: argparse.Namespace) -> 'ProbeSource':
    """Return those options as a ``ProbeSource``."""
    from mmdet_ovext.formats import ProbeSource

    return ProbeSource(args.ann, **data_options(args))


def add_comparison_options(parser: argparse.ArgumentParser, defaults: str) -> None:
    """Add lists of sink settings, and the size of the bootstrap that compares them."""
    group = parser.add_argument_group('attention sinks', f'every combination is run; {defaults}')
    add = partial(group.add_argument, nargs='+', action='extend', default=[])
    add('--sinks', type=int, metavar='N', help='how many')
    add('--sink-init', type=sink_init, metavar='INIT', help=f'any of {SINK_INIT_HELP}')
    add('--sink-discard', choices=SINK_DISCARDS, metavar='RULE', help='any of %(choices)s')
    parser.add_argument(
        '--resamples',
        type=int,
        default=1000,
        metavar='N',
        help='bootstrap resamples of the images (default: %(default)s)',
    )


def comparison_options(args: argparse.Namespace) -> dict:
    """Return those options as the keyword arguments of a benchmark or a search."""
    return dict(
        sinks=args.sinks,
        sink_inits=args.sink_init,
        sink_discards=args.sink_discard,
        resamples=args.resamples,
    )


def exit_status(summary: dict) -> int:
    """Return the status of a benchmark or a search, after a last word on unusable photos."""
    if not summary['unusable']:
        return 0
    print(f'Unusable photos, left out: {len(summary["unusable"]):,}', file=sys.stderr)
    return SOME_UNREADABLE
