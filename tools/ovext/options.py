"""Options that several subcommands share."""

import argparse
import os
from pathlib import Path

DEFAULT_MODEL = 'llmdet-t'
SOME_UNREADABLE = 1  # an exit status
SINK_INITS = ('random', 'mean', 'brackets', 'dots')
SINK_DISCARDS = ('argmax', 'pair', 'joint')
_MODEL_KEYS = ('model', 'weights', 'device', 'precision', 'sinks', 'sink_init', 'sink_discard')


def add_class_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that say what to look for."""
    add = parser.add_mutually_exclusive_group(required=True).add_argument
    add(
        '--classes',
        nargs='+',
        action='extend',
        metavar='NAME',
        help='what to look for; quote a name or phrase of several words',
    )
    add('--classes-file', type=Path, metavar='FILE', help="one name per line, or YOLO's data.yaml")
    parser.add_argument(
        '--per-class', action='store_true', help='ask for each class in a prompt of its own'
    )


def class_options(args: argparse.Namespace) -> dict:
    """Return those options as the keyword arguments ``classes`` and ``per_class``."""
    for name in args.classes or ():
        # A bare word is a class even beside a folder of that name.
        exists = os.path.exists(name) and (Path(name).suffix or os.sep in name)
        if exists or name.lower().endswith(('.txt', '.yaml', '.yml')):
            raise ValueError(
                f'--classes takes names, and {name!r} is a file or folder: give inputs before '
                '--classes, and a list of names as --classes-file'
            )
    return dict(classes=args.classes or args.classes_file, per_class=args.per_class)


def add_device_options(group: argparse._ActionsContainer) -> None:
    """Add the options that say where a model runs, and in which precision."""
    add = group.add_argument
    add('--device', help='such as cpu or cuda:1 (default: a GPU if there is one)')
    add('--precision', choices=('fp32', 'bf16'), default='fp32', help='default: %(default)s')


def add_model_choice(parser: argparse.ArgumentParser) -> None:
    """Add the options that choose a model, its weights and its device."""
    group = parser.add_argument_group('model')
    group.add_argument(
        '--model',
        default=DEFAULT_MODEL,
        metavar='M',
        help='a model name or the path of a config (default: %(default)s)',
    )
    group.add_argument(
        '--weights',
        metavar='W',
        help="a file, URL, transformers folder or hf-hub:OWNER/NAME (default: the model's own)",
    )
    add_device_options(group)


def add_model_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that choose a model and its attention sinks."""
    add_model_choice(parser)
    add = parser.add_argument_group(
        'attention sinks', "for models that have them; the defaults are the model's own"
    ).add_argument
    add('--sinks', type=int, metavar='N', help='how many')
    add('--sink-init', choices=SINK_INITS, help='what they are made from; dots is a control')
    add('--sink-discard', choices=SINK_DISCARDS, help='how their boxes are dropped')


def model_options(args: argparse.Namespace) -> dict:
    """Return those options as the keyword arguments of ``OVInferencer``."""
    return {key: getattr(args, key) for key in _MODEL_KEYS}
