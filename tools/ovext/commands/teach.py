"""teach a model names from a few labelled or empty photos"""

import argparse
from collections.abc import Iterator

from ..console import say
from ..imports import lasting_imports
from ..options import add_model_choice, model_options, refuse_paths


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = 'example: ovext teach labels.json --images photos/ --out cells.safetensors'
    add = parser.add_argument
    add(
        'annotations',
        nargs='?',
        metavar='ANNOTATIONS',
        help='photos with every object boxed: a COCO file, or a VOC or YOLO folder',
    )
    add('--images', metavar='DIR', help="the folder that the annotations' file names start from")
    add(
        '--empty',
        nargs='+',
        action='extend',
        default=[],
        metavar='PATH',
        help='photos, videos or folders that hold none of the classes',
    )
    add(
        '--classes',
        nargs='+',
        action='extend',
        metavar='NAME',
        help='the names to teach (default: every class that has a box)',
    )
    add(
        '--frame-gap',
        type=float,
        default=1.0,
        metavar='SECONDS',
        help='between the frames taken from an empty video (default: %(default)s)',
    )
    add('--out', required=True, metavar='FILE.safetensors', help='for detect --taught')
    add_model_choice(parser)


def run(args: argparse.Namespace) -> int:
    refuse_paths('--classes', args.classes)
    with lasting_imports():
        from mmdet_ovext.apis.teach import teach

    keys = ('images', 'empty', 'classes', 'frame_gap')
    options = {key: getattr(args, key) for key in keys} | model_options(args)
    say(_report(teach(args.annotations, args.out, **options)))
    say([f'Wrote {args.out}: pass it to `ovext detect` or `ovext calibrate` as --taught'])
    return 0


def _report(report: dict) -> Iterator[str]:
    yield (
        f'Learned from {report["labelled"]:,} labelled and {report["empty"]:,} empty pictures. '
        'Each figure is from pictures that were held out of the fit:'
    )
    for name, gain in report['gains'].items():
        parts = []
        if gain['ap50']:
            parts.append('AP50 {:.2f} -> {:.2f}'.format(*gain['ap50']))
        elif gain['objects']:
            parts.append('no AP50, which takes two photos with it')
        if gain['alarms']:
            title = f'empty pictures with a box above {report["score_thr"]}'
            parts.append('{}: {} -> {}'.format(title, *gain['alarms']))
        figures = '; '.join(parts) or 'too few pictures to tell'
        yield f'  {name} ({gain["objects"]:,} boxes): {figures}'
    if not all(gain['objects'] for gain in report['gains'].values()):
        yield 'With no labelled photo, true objects may score lower too: label a few, or calibrate.'
    if report['left_out']:
        yield f'Not taught, since they have no box: {", ".join(report["left_out"])}'
