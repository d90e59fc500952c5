"""The two analyses of the sinks paper's appendix A.3, for each row of an `ovext benchmark` folder.

Do common classes draw more false boxes than the others? Do photos with more large objects?
"""

import argparse
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

import numpy as np
from mmdet.datasets import CocoDataset
from terminaltables import AsciiTable

from mmdet_ovext.apis.runs import Run, load_runs
from mmdet_ovext.evaluation import GroundTruth
from mmdet_ovext.evaluation.background_fp import SCORE_FLOOR
from mmdet_ovext.evaluation.correlation import pearson_r
from mmdet_ovext.evaluation.fpr import count_above
from mmdet_ovext.prompts import plain_name

LARGE_AREA = 64**2  # the paper's medium-to-large objects


def analyse(run: Run, common: Collection[str], score_thr: float) -> dict:
    """Return the false boxes per negative prompt of each class, and their r with large objects.

    Returns:
        ``common`` and ``other``: the rates of the classes that have a negative prompt.
        ``pearson_r``: over the photos that have one, between their rate and their large objects.
    """
    truth, by_class, by_image = GroundTruth(run.data.dataset), defaultdict(list), defaultdict(list)
    for answer in run.answers:
        if not truth.is_positive(answer):
            by_class[answer.category_id].append(count := count_above(answer.scores, score_thr))
            by_image[answer.image_id].append(count)
    rates: dict = dict(common=[], other=[])
    wanted = set(map(plain_name, common))
    for category_id, counts in by_class.items():
        group = 'common' if plain_name(run.data.names[category_id]) in wanted else 'other'
        rates[group].append(float(np.mean(counts)))
    boxes = run.data.dataset['annotations']
    large = Counter(box['image_id'] for box in boxes if box['area'] >= LARGE_AREA)
    r = pearson_r([large[i] for i in by_image], [np.mean(x) for x in by_image.values()])
    return dict(rates, pearson_r=r)


def _spread(rates: Sequence[float]) -> str:
    return f'{np.mean(rates):.2f} ({np.std(rates):.2f}), {len(rates)} classes' if rates else '-'


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('benchmark', help='the folder')
    parser.add_argument('--common', nargs='+', metavar='NAME', help="default: COCO's 80 names")
    parser.add_argument('--score-thr', type=float, default=SCORE_FLOOR, help='default: %(default)s')
    args = parser.parse_args(argv)

    rows = [['', 'common classes', 'other classes', 'r with large objects']]
    for run in load_runs(args.benchmark):
        known = set(map(plain_name, run.data.names.values()))
        if unknown := [name for name in args.common or () if plain_name(name) not in known]:
            parser.error(f'the benchmark has no class {unknown[0]!r}')
        found = analyse(run, args.common or CocoDataset.METAINFO['classes'], args.score_thr)
        r = '-' if found['pearson_r'] is None else f'{found["pearson_r"]:.2f}'
        rows.append([run.name, _spread(found['common']), _spread(found['other']), r])
    print(f'False boxes above {args.score_thr} per negative prompt: mean (deviation) over classes')
    print(AsciiTable(rows).table)


if __name__ == '__main__':
    main()
