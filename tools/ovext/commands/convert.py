"""turn a checkpoint or text table of OV-DQUO's authors into ours"""

import argparse

from ..imports import lasting_imports


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = 'example: ovext convert OVDQUO_RN50_COCO.pth --out converted/rn50'
    add = parser.add_argument
    add('checkpoint', nargs='?', metavar='CHECKPOINT', help='a detector; omit for a table alone')
    add('--out', required=True, metavar='DIR', help='a new folder for the weights and configs')
    add('--config', metavar='C', help='our config of the model, if it is not one of the paper')

    add = parser.add_argument_group(
        'text', 'a ViT checkpoint holds none, and needs a table, a tower or both'
    ).add_argument
    add('--text-table', metavar='FILE', help='such as lvis_with_background_evaclip_vitb_16.pt')
    add('--wildcard', metavar='FILE', help='such as vitb16_object_embbed.pt; for training only')
    add('--text-tower', metavar='FILE', help='EVA02-CLIP weights, for names outside the table')


def run(args: argparse.Namespace) -> int:
    with lasting_imports():
        from mmdet_ovext.apis.convert import convert_release

    files = convert_release(
        args.checkpoint,
        args.out,
        text_table=args.text_table,
        wildcard=args.wildcard,
        text_tower=args.text_tower,
        config=args.config,
    )
    print(*files, sep='\n')
    return 0
