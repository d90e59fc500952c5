"""find the unlabelled objects of a data set, for OV-DQUO to train on"""

import argparse
from typing import Any

from ..imports import lasting_imports

COLUMNS = ('boxes', 'boxes_per_image', 'recall', 'recall_75', 'precision', 'auc', 'ar50')


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = 'Run the same command again to resume a killed run.'
    add = parser.add_argument
    add('annotations', metavar='ANNOTATIONS', help='the training set: COCO, LVIS, VOC or YOLO')
    add('--images', metavar='DIR', help='its photos, unless the format says where they are')
    add('--out', required=True, metavar='DIR', help='receives pseudo.json and the work behind it')
    names: dict[str, Any] = dict(nargs='+', action='extend', metavar='NAME')
    add('--novel-classes', **names, help='held out: only the report sees their boxes')
    add('--base-classes', **names, help='the classes to learn from (default: all the others)')
    add(
        '--proposer',
        default='oln',
        metavar='M',
        help='owlvit-b32, or an OWL config, which needs no training and suits small data sets; '
        'or oln, which learns from the base boxes alone, as benchmarks require (default: oln)',
    )
    add = parser.add_argument_group('options of OLN').add_argument
    add('--rounds', type=int, metavar='N', help='of training (default: 2)')
    add('--config', metavar='C', help='an OLN config (default: the mini one, on frozen CLIP)')
    add('--soco', metavar='FILE', help="SoCo's weights, for a config with a ResNet-50 and an FPN")
    add('--seeds', metavar='FILE', help="first unknown boxes, such as FreeSOLO's: COCO results")


def run(args: argparse.Namespace) -> int:
    with lasting_imports():
        from mmdet_ovext.apis.pseudo_labels import pseudo_label

    report = pseudo_label(
        args.annotations,
        args.images,
        args.out,
        novel_classes=args.novel_classes or (),
        base_classes=args.base_classes,
        proposer=args.proposer,
        rounds=args.rounds,
        config=args.config,
        soco_weights=args.soco,
        seeds=args.seeds,
    )
    print(describe_report(report))
    print(f'Wrote pseudo.json, contact_sheet.jpg and report.json to {args.out}')
    return 0


def describe_report(report: dict) -> str:
    """Lay a report out as a table with a row for each round."""
    columns = [name for name in COLUMNS if name in report['rounds'][0]]
    rows = [['round', *columns]]
    rows += [[_text(row[name]) for name in rows[0]] for row in report['rounds']]
    lines = [
        '  '.join(cell.rjust(max(6, len(name))) for cell, name in zip(row, rows[0], strict=True))
        for row in rows
    ]
    if 'ar50' in columns:
        before = _text(report['ar50_without_labels'])
        lines.append(f'ar50 counts all objects, and the base boxes too. They alone give {before}.')
    if aucs := report.get('auc_against_random_boxes'):
        base, novel = _text(aucs['base']), _text(aucs['novel'])
        lines.append(f'AUC against random background boxes: base objects {base}, novel {novel}')
    if 'recall' not in columns:
        lines.append('No recall is given, since the annotations have no box of a novel class.')
    return '\n'.join(lines)


def _text(value: float | None) -> str:
    return '-' if value is None else f'{value:.3f}' if isinstance(value, float) else str(value)
