"""Run `ovext watch` with its defaults on CDnet's two clips, and compare it with their boxes."""

import argparse
import json
import os
import tempfile
from pathlib import Path

import cv2
import numpy as np

from mmdet_ovext.apis.watch.command import watch

FPS = 30
ROW = 225  # of highway's 240: this near the camera, each car is a moving region of its own


def cars_passing(frames: list[dict], row: int = ROW) -> int:
    """Count the regions that cross a row, as connected components over time and x."""
    crossed = np.zeros((len(frames), 320), np.uint8)
    for line, frame in zip(crossed, frames, strict=True):
        for x1, y1, x2, y2 in frame['boxes']:
            line[x1:x2] |= y1 <= row < y2
    return cv2.connectedComponents(crossed)[0] - 1


def visits(video: Path, name: str) -> list[tuple[int, int]]:
    """Return the frames at which each visit starts and ends."""
    with tempfile.TemporaryDirectory() as out:
        ends = [event for event in watch(video, [name], out) if event['event'] == 'end']
    times = ((end['seconds'] - end['duration'], end['seconds']) for end in ends)
    return sorted((round(start * FPS), round(end * FPS)) for start, end in times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    shared = Path(os.environ.get('OVEXT_SHARED', '../shared'))
    parser.add_argument('folder', nargs='?', type=Path, default=shared / 'data/fixed_camera')
    folder = parser.parse_args().folder
    print('pedestrian, occupied from frames 305 and 829:')
    print(visits(folder / 'pedestrian.mp4', 'person'), flush=True)
    frames = json.loads((folder / 'highway.json').read_text())['frames']
    first, last = frames[0]['frame'], frames[-1]['frame']
    found = [start for start, _ in visits(folder / 'highway.mp4', 'car') if start >= first]
    passing, on_the_way = cars_passing(frames), sum(box[3] <= ROW for box in frames[-1]['boxes'])
    print(f'highway, frames {first} to {last}: {len(found)} visits')
    print(f'{passing} cars pass, and {on_the_way} moving regions have yet to at the end')


if __name__ == '__main__':
    main()
