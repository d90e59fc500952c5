"""Options that several subcommands share."""

import argparse

DEFAULT_MODEL = 'llmdet-t'
_MODEL_KEYS = ('model', 'weights', 'device', 'precision', 'sinks', 'sink_init', 'sink_discard')


def add_model_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that choose a model and its attention sinks."""
    add = parser.add_argument_group('model').add_argument
    add(
        '--model',
        default=DEFAULT_MODEL,
        metavar='M',
        help='a model name or the path of a config (default: %(default)s)',
    )
    add('--weights', metavar='W', help="a checkpoint file or URL (default: the model's own)")
    add('--device', help='such as cpu or cuda:1 (default: a GPU if there is one)')
    add('--precision', choices=('fp32', 'bf16'), default='fp32', help='default: %(default)s')

    add = parser.add_argument_group(
        'attention sinks', "for models that have them; the defaults are the model's own"
    ).add_argument
    add('--sinks', type=int, metavar='N', help='how many')
    add(
        '--sink-init',
        choices=('random', 'mean', 'brackets', 'dots'),
        help='what they are made from; dots is a control with no words',
    )
    add('--sink-discard', choices=('argmax', 'pair', 'joint'), help='how their boxes are dropped')


def model_options(args: argparse.Namespace) -> dict:
    """Return those options as the keyword arguments of ``OVInferencer``."""
    return {key: getattr(args, key) for key in _MODEL_KEYS}
