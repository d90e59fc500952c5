"""Compare the CPU time of `ovext watch` with the model at five frames a second, on quiet footage.

The footage repeats two scenes. So the other side runs the model once on each distinct frame, and
is charged the mean of those passes for every frame, and nothing for decoding.
"""

import argparse
import tempfile
import time
from collections import deque
from contextlib import closing
from pathlib import Path
from typing import Any
from unittest import mock

from camera import FPS, OCCUPIED, SCENE_SECONDS, Splicer, add_scene_options, make_scenes

from mmdet_ovext import OVInferencer
from mmdet_ovext.apis.inference.boxes import to_boxes
from mmdet_ovext.apis.inference.request import make_request
from mmdet_ovext.apis.watch.command import watch
from mmdet_ovext.events import MotionGate, find_visits, tracking_floor
from mmdet_ovext.media.video import read_video

RATE = 5


def ungated(video: Path, order: list[str], model: str) -> tuple[float, list]:
    """Return the CPU seconds of one pass, and the visits when no frame is spared."""
    inferencer, gate = OVInferencer(model), MotionGate(period=1 / RATE)
    request = inferencer.accept(
        make_request(['person'], None, tracking_floor(inferencer.score_thr))
    )
    boxes, costs, looks = {}, [], []
    for frame in read_video(video, FPS // RATE):
        scene, number = divmod(frame.index or 0, SCENE_SECONDS * FPS)
        if (key := (order[scene], number)) not in boxes:
            began = time.process_time()
            boxes[key] = to_boxes(inferencer.predict(frame, request).pred_instances)
            costs.append(time.process_time() - began)
        gate.wants(frame.seconds, frame.image)
        looks.append(gate.look(boxes[key]))
    visits = [(visit.start, visit.end) for visit in find_visits(looks, inferencer.score_thr)]
    return sum(costs[1:]) / len(costs[1:]), visits  # the first also encodes the name


def gated(video: Path, model: str) -> tuple[float, int, list]:
    """Return the CPU seconds of watching once the model has loaded, its passes, and its visits."""
    events = watch(video, ['person'], video.parent / 'out', model=model)
    predict, passes = OVInferencer.predict, 0

    def counted(*args: Any) -> Any:
        nonlocal passes
        passes += 1
        return predict(*args)

    with mock.patch.object(OVInferencer, 'predict', counted):
        began = time.process_time()
        ends = [event for event in events if event['event'] == 'end']
        cost = time.process_time() - began
    return cost, passes, [(round(x['seconds'] - x['duration'], 3), x['seconds']) for x in ends]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_scene_options(parser)
    parser.add_argument('--empty', type=int, default=14, help='empty scenes around the visit')
    args = parser.parse_args()
    order = ['empty'] * args.empty
    order.insert(args.empty // 2, 'visit')
    seconds = SCENE_SECONDS * len(order)
    with tempfile.TemporaryDirectory() as folder:
        scenes, video = (
            make_scenes(args.clip, tuple(args.size), Path(folder)),
            Path(folder, 'a.mp4'),
        )
        with closing(Splicer(str(video), scenes['empty'])) as splicer:
            for name in order:
                deque(splicer.send(scenes[name]), 0)
        cost, passes, visits = gated(video, args.model)
        print(f'{seconds} s of {args.size[0]} x {args.size[1]}, {1 - OCCUPIED / seconds:.1%} empty')
        print(f'watch: {cost:.1f} CPU s, {passes} passes, visits {visits}', flush=True)
        each, visits = ungated(video, order, args.model)
    other = each * RATE * seconds
    print(f'{RATE} a second: {other:.0f} CPU s, at {each:.2f} a pass, visits {visits}')
    print(f'Ratio: {cost / other:.3f}. Streams that fill two cores: {2 * seconds / cost:.1f}')


if __name__ == '__main__':
    main()
