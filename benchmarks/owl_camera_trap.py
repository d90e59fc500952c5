"""How many occupied camera-trap photos a model flags, when calibrated on half of the empty ones.

The folder holds `images/` and `labels.csv`, with columns `file_name` and `label`, in time order.
The halves are alternate runs of photos, which keeps most bursts on one side.
"""

import csv
from pathlib import Path

import numpy as np

from mmdet_ovext import OVInferencer
from mmdet_ovext.evaluation.alarm_rate import alarm_threshold, lowest_rate, round_up
from mmdet_ovext.evaluation.bursts import fit_frames
from mmdet_ovext.formats.thresholds import with_margin
from mmdet_ovext.media.images import read_image
from mmdet_ovext.media.views import Scenes

from .owl_features import make_parser

NAMES = ('animal', 'person', 'vehicle')
RUN_LENGTH = 50


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument('folder', type=Path)
    parser.add_argument('--alarm-rate', type=float, default=0.05)
    args = parser.parse_args()

    with open(args.folder / 'labels.csv', encoding='utf-8') as file:
        rows = list(csv.DictReader(file))
    inferencer = OVInferencer(precision=args.precision)
    photos = [args.folder / 'images' / row['file_name'] for row in rows]
    results = inferencer.stream(photos, NAMES, score_thr=0)
    top = np.array([result.pred_instances.scores[0].item() for result in results])
    empty = np.array([row['label'] == 'empty' for row in rows])
    halves = np.arange(len(rows)) // RUN_LENGTH % 2

    def show(rule: str, threshold: float, tested: np.ndarray) -> None:
        alarms, flagged = (np.mean(top[which] > threshold) for which in (tested, ~empty))
        print(
            f'{rule}: above {threshold}, {alarms:.1%} of {tested.sum()} other empty photos and '
            f'{flagged:.1%} of {(~empty).sum()} occupied ones'
        )

    show('Default', inferencer.score_thr, empty)
    for half in (0, 1):
        used, other, scenes = empty & (halves == half), empty & (halves != half), Scenes()
        threshold = with_margin(alarm_threshold(top[used], args.alarm_rate))
        show(f'Half {half} as independent photos', threshold, other)
        for index in np.flatnonzero(used):
            scenes.add(read_image(photos[index]))
        rate = max(args.alarm_rate, round_up(lowest_rate(scenes.count)))
        threshold = fit_frames(top[used], scenes.count, rate).threshold
        show(f'Half {half} as {scenes.count} scenes, for {rate}', threshold, other)


if __name__ == '__main__':
    main()
