"""Options that several subcommands share."""

import argparse
import os
from pathlib import Path

DEFAULT_MODEL = 'owlvit-b32'
DEFAULT_SINK_MODEL = 'llmdet-t'  # of the commands that study sinks, which the other has none of
SOME_UNREADABLE = 1  # an exit status
SINK_INITS = ('random', 'mean', 'brackets', 'dots')
SINK_INIT_HELP = f'{", ".join(SINK_INITS)} (a control) or text:STRING'
SINK_DISCARDS = ('argmax', 'pair', 'joint')
_MODEL_KEYS = ('model', 'weights', 'device', 'precision', 'sinks', 'sink_init', 'sink_discard')


def add_class_options(parser: argparse.ArgumentParser, required: bool = True) -> None:
    """Add the options that say what to look for."""
    add = parser.add_mutually_exclusive_group(required=required).add_argument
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
    refuse_paths('--classes', args.classes, ', and a list of names as --classes-file')
    return dict(classes=args.classes or args.classes_file, per_class=args.per_class)


def refuse_paths(option: str, names: list[str] | None, advice: str = '') -> None:
    """Refuse an input that an option of several names has swallowed."""
    for name in names or ():
        # A bare word is a class even beside a folder of that name.
        exists = os.path.exists(name) and (Path(name).suffix or os.sep in name)
        if exists or name.lower().endswith(('.txt', '.yaml', '.yml')):
            raise ValueError(
                f'{option} takes names, and {name!r} is a file or folder: give inputs before '
                f'{option}{advice}'
            )


def add_request_options(parser: argparse.ArgumentParser) -> None:
    """Add the class options, and those that say how to look."""
    add_class_options(parser, required=False)
    parser.set_defaults(per_class=None)
    add = parser.add_argument
    add(
        '--ignore',
        nargs='+',
        action='extend',
        metavar='NAME',
        help='look-alikes: they take boxes from the classes, and are never reported',
    )
    add('--taught', metavar='FILE', help='what `ovext teach` learned; by default its classes too')
    add(
        '--min-object',
        type=int,
        metavar='PIXELS',
        help='the size of the smallest objects; large pictures are tiled so that they show',
    )


def request_options(args: argparse.Namespace) -> dict:
    """Return those options as keyword arguments."""
    refuse_paths('--ignore', args.ignore)
    keys = ('ignore', 'taught', 'min_object')
    return dict(class_options(args), **{key: getattr(args, key) for key in keys})


def add_threshold_options(
    parser: argparse.ArgumentParser, meaning: str = 'keep boxes that score above T, from 0 to 1'
) -> None:
    """Add ``--score-thr``, whose help is ``meaning``, and ``--calibration``, which excludes it."""
    add = parser.add_mutually_exclusive_group().add_argument
    add('--score-thr', type=float, metavar='T', help=f"{meaning} (default: the model's own)")
    add(
        '--calibration',
        metavar='FILE',
        help='from `ovext calibrate`: the threshold, and all that is not given',
    )


def add_zone_option(parser: argparse.ArgumentParser) -> None:
    """Add the option that limits where objects count. It gives the keyword argument ``zones``."""
    parser.add_argument(
        '--zone',
        dest='zones',
        nargs='+',
        action='append',
        metavar='X,Y',
        help='count only what stands in this polygon; corners are fractions of the width and '
        'height, from the top left. Repeat it for several zones',
    )


def add_device_options(group: argparse._ActionsContainer) -> None:
    """Add the options that say where a model runs, and in which precision."""
    add = group.add_argument
    add('--device', help='such as cpu or cuda:1 (default: a GPU if there is one)')
    add('--precision', choices=('fp32', 'bf16'), help='default: fp32')


def add_model_choice(parser: argparse.ArgumentParser, default: str | None = None) -> None:
    """Add the options that choose a model, its weights and its device."""
    group = parser.add_argument_group('model')
    group.add_argument(
        '--model',
        default=default,
        metavar='M',
        help=f'a model name or the path of a config (default: {default or DEFAULT_MODEL})',
    )
    group.add_argument(
        '--weights',
        metavar='W',
        help="a file, URL, transformers folder or hf-hub:OWNER/NAME (default: the model's own)",
    )
    add_device_options(group)


def sink_init(value: str) -> str:
    """Refuse a misspelt ``--sink-init`` at once. ``SinkPromptTransform`` checks a string's text."""
    if value not in SINK_INITS and not value.startswith('text:'):
        raise argparse.ArgumentTypeError(f'{value!r} is none of {SINK_INIT_HELP}')
    return value


def add_model_options(parser: argparse.ArgumentParser, default: str | None = None) -> None:
    """Add the options that choose a model and its attention sinks."""
    add_model_choice(parser, default)
    add = parser.add_argument_group(
        'attention sinks', "for models that have them; the defaults are the model's own"
    ).add_argument
    add('--sinks', type=int, metavar='N', help='how many')
    add(
        '--sink-init',
        type=sink_init,
        metavar='INIT',
        help=f'what they are made of: {SINK_INIT_HELP}',
    )
    add('--sink-discard', choices=SINK_DISCARDS, help='how their boxes are dropped')


def model_options(args: argparse.Namespace) -> dict:
    """Return those that were given, as keyword arguments of ``OVInferencer``."""
    return {key: value for key in _MODEL_KEYS if (value := getattr(args, key, None)) is not None}
