"""How often pictures are called unlike a calibration's views, at its own camera and at others.

It runs no model. The folder holds `camera_trap/`, as `owl_camera_trap.py` reads it, and the clips
`fixed_camera/pedestrian.mp4` and `highway.mp4`.
"""

import argparse
import csv
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from mmdet_ovext.evaluation.alarm_rate import lowest_rate, round_up
from mmdet_ovext.media.images import read_image
from mmdet_ovext.media.video import read_video
from mmdet_ovext.media.views import Scenes, is_familiar

NIGHT = 45  # mean grey level
RUN_LENGTH = 50


def compare(name: str, empty: Iterable[np.ndarray], **others: Iterable[np.ndarray]) -> None:
    scenes = Scenes()
    count = len([scenes.add(image) for image in empty])
    views, rate = scenes.views, round_up(lowest_rate(scenes.count))
    print(f'{name}: {count} pictures, {scenes.count} scenes, enough for a rate of {rate}')
    for other, images in others.items():
        print(f'  {other}: {np.mean([not is_familiar(x, views) for x in images]):.0%} unlike')


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('data', type=Path)
    data = parser.parse_args().data

    with open(data / 'camera_trap/labels.csv', encoding='utf-8') as file:
        rows = list(csv.DictReader(file))
    trap = np.array([read_image(data / 'camera_trap/images' / row['file_name']) for row in rows])
    empty, night = np.array([row['label'] == 'empty' for row in rows]), trap.mean((1, 2, 3)) < NIGHT
    third, odd = np.arange(len(rows)) * 3 // len(rows), np.arange(len(rows)) // RUN_LENGTH % 2 == 1
    walk, road = (
        [frame.image for frame in read_video(data / f'fixed_camera/{name}.mp4', gap=1)]
        for name in ('pedestrian', 'highway')
    )
    compare('Trap', trap[empty], pedestrian=walk, highway=road)
    compare('Trap, even runs', trap[empty & ~odd], odd_runs=trap[odd])
    compare('Trap, odd runs', trap[empty & odd], even_runs=trap[~odd])
    compare('Trap, day', trap[empty & ~night], night=trap[night])
    compare('Trap, night', trap[empty & night], day=trap[~night])
    compare('Trap, winter', trap[empty & (third == 0)], spring=trap[third == 2])
    compare('Trap, spring', trap[empty & (third == 2)], winter=trap[third == 0])
    compare('Pedestrian, 10 s', walk[:10], rest=walk[10:], highway=road, trap=trap)
    compare('Highway, 10 s', road[:10], rest=road[10:], pedestrian=walk, trap=trap)


if __name__ == '__main__':
    main()
