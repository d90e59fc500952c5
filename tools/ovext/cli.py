"""Arguments of the ``ovext`` command. Each subcommand imports ``mmdet_ovext`` only when it runs."""

import argparse
import sys
from collections.abc import Sequence
from typing import NoReturn

DEFAULT_MODEL = 'ov-dquo-mini'
SOME_UNREADABLE, FAILED, INTERRUPTED = 1, 2, 130  # exit statuses


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(FAILED, f'{self.prog}: error: {message} (see {self.prog} --help)\n')


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status."""
    args = _parser().parse_args(argv)
    try:
        return args.run(args)
    except (ValueError, OSError) as error:
        message = ' '.join(line.strip() for line in str(error).splitlines())
        print(f'ovext {args.command}: error: {message}', file=sys.stderr)
        return FAILED
    except KeyboardInterrupt:
        return INTERRUPTED


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog='ovext', description='Open-vocabulary detection, and how far to trust it.'
    )
    commands = parser.add_subparsers(dest='command', required=True, metavar='COMMAND')
    for name, summary, add_arguments, run in (
        ('detect', 'find the classes you name in photos', _detect_arguments, _detect),
        ('score', 'give AP at fixed false-positive rates for results', _score_arguments, _score),
    ):
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        add_arguments(command)
        command.set_defaults(run=run)
    return parser


def _detect_arguments(parser: argparse.ArgumentParser) -> None:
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


def _detect(args: argparse.Namespace) -> int:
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


def _score_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add('results', metavar='RESULTS.json', help='a COCO results list, or the output of detect')
    add('--ann', required=True, metavar='ANNOTATIONS', help='the ground truth, in COCO format')
    add('--json', metavar='FILE', help='also write the figures to this file')
    add(
        '--negatives-per-image',
        type=int,
        metavar='N',
        help='score N absent classes of each image, drawn at random (default: all of them)',
    )
    add('--seed', type=int, default=0, help='of that draw (default: %(default)s)')


def _score(args: argparse.Namespace) -> int:
    from mmdet_ovext.apis import format_scores, score_results
    from mmdet_ovext.formats import refuse_overwriting, write_json

    if args.json:
        refuse_overwriting([args.results, args.ann], args.json)
    scores = score_results(
        args.results, args.ann, negatives_per_image=args.negatives_per_image, seed=args.seed
    )
    print(format_scores(scores))
    if args.json:
        write_json(args.json, scores)
    return 0
