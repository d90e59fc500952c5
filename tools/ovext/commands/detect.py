"""find the classes you name in photos"""

import argparse

DEFAULT_MODEL = 'ov-dquo-mini'
SOME_UNREADABLE = 1  # an exit status


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = 'example: ovext detect photos/ --classes cat "traffic light" --out found/'
    add = parser.add_argument
    add('inputs', nargs='+', metavar='INPUT', help='photos, or folders to search at any depth')
    add(
        '--classes',
        nargs='+',
        action='extend',
        required=True,
        metavar='NAME',
        help='what to look for; quote a name of several words',
    )
    add(
        '--out',
        default='outputs/detect',
        metavar='DIR',
        help='receives detections.json and drawn/ (default: %(default)s)',
    )
    add(
        '--score-thr',
        type=float,
        metavar='T',
        help="keep boxes that score above T, from 0 to 1 (default: the model's own)",
    )
    add('--per-class', action='store_true', help='ask for each class in a prompt of its own')
    _model_arguments(parser)


def _model_arguments(parser: argparse.ArgumentParser) -> None:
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
    add('--sink-init', choices=('random', 'mean', 'brackets'), help='what they are made from')
    add('--sink-discard', choices=('argmax', 'pair', 'joint'), help='how their boxes are dropped')


def run(args: argparse.Namespace) -> int:
    from mmdet_ovext.apis import detect_photos

    dataset = detect_photos(
        args.inputs,
        args.classes,
        args.out,
        per_class=args.per_class,
        score_thr=args.score_thr,
        model=args.model,
        weights=args.weights,
        device=args.device,
        precision=args.precision,
        sinks=args.sinks,
        sink_init=args.sink_init,
        sink_discard=args.sink_discard,
    )
    return SOME_UNREADABLE if dataset['info']['unreadable'] else 0
