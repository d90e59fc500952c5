"""give AP at fixed false-positive rates for results"""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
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


def run(args: argparse.Namespace) -> int:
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
