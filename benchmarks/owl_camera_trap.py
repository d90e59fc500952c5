"""How many occupied camera-trap photos OWL-ViT flags, when calibrated on half of the empty ones.

The folder holds `images/` and `labels.csv`, with columns `file_name` and `label`, in time order.
The halves are alternate runs of photos, which keeps most bursts on one side.
"""

import csv
from pathlib import Path

import numpy as np

from mmdet_ovext.evaluation.alarm_rate import alarm_threshold
from mmdet_ovext.media.images import read_image

from .owl_features import Encoder, make_parser

NAMES = ('animal', 'person', 'vehicle')
RUN_LENGTH = 50


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument('folder', type=Path)
    parser.add_argument('--halves', type=int, nargs='+', choices=(0, 1), default=(0, 1))
    parser.add_argument('--alarm-rate', type=float, default=0.05)
    args = parser.parse_args()

    encoder = Encoder(args.precision)
    queries = encoder.model.embed_names(NAMES)
    with open(args.folder / 'labels.csv', encoding='utf-8') as file:
        rows = list(csv.DictReader(file))
    for half in args.halves:
        part = [row for index, row in enumerate(rows) if index // RUN_LENGTH % 2 == half]
        photos = (encoder(read_image(args.folder / 'images' / row['file_name'])) for row in part)
        top = np.array([max(x.logits(q).sigmoid().max() for q in queries) for x in photos])
        empty = np.array([row['label'] == 'empty' for row in part])
        print(f'Half {half}: {empty.sum()} empty and {(~empty).sum()} occupied photos')
        thresholds = {
            'ovext calibrate': alarm_threshold(top[empty], args.alarm_rate),
            'plain quantile': np.quantile(top[empty], 1 - args.alarm_rate, method='higher'),
            'default': encoder.inferencer.score_thr,
        }
        for rule, threshold in thresholds.items():
            alarms, flagged = (np.mean(top[which] > threshold) for which in (empty, ~empty))
            print(
                f'  {rule}: above {threshold:.3f}, {alarms:.1%} of empty, {flagged:.1%} of others'
            )


if __name__ == '__main__':
    main()
