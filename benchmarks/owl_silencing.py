"""Whether empty frames silence a fixed camera's false alarm, and what that costs the true objects.

A JSON file beside the clip gives its `class`, and `frames` with xyxy `boxes` around moving regions.
Frames before the first listed one are empty, and some of them are learned from.
"""

import json
from pathlib import Path

import numpy as np
import torch
from torchvision.ops import box_iou

from mmdet_ovext.media.video import read_video
from mmdet_ovext.models.owl import Example, teach

from .owl_features import Encoder, make_parser

MIN_IOU = 0.4  # moving regions are loose boxes


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument('clip', type=Path)
    parser.add_argument('--stride', type=int, default=20)
    parser.add_argument('--empty', type=int, nargs='+', default=range(0, 200, 40), help='frames')
    parser.add_argument('--labelled', type=int, nargs='+', default=(400, 600), help='frames')
    args = parser.parse_args()

    encoder = Encoder(args.precision)
    truth = json.loads(args.clip.with_suffix('.json').read_bytes())
    moving = {frame['frame']: frame['boxes'] for frame in truth['frames']}
    frames = {}
    for frame in read_video(args.clip, args.stride):
        boxes = torch.tensor(moving.get(frame.index, [])).view(-1, 4)
        boxes = boxes / torch.tensor(frame.image.shape[1::-1] * 2)
        frames[frame.index] = Example(encoder(frame.image), boxes, torch.zeros(len(boxes)).long())
    empty = [frames.pop(index).features for index in args.empty]
    labelled = [frames.pop(index) for index in args.labelled]

    name, threshold = truth['class'], encoder.inferencer.score_thr
    [query] = encoder.model.embed_names([name])
    for title, lesson in {
        'untaught': None,
        'empty frames': teach({name: query}, [], empty)[name],
        'empty and labelled frames': teach({name: query}, labelled, empty)[name],
    }.items():
        false, true = [], []
        for features, boxes, _ in frames.values():
            found = encoder.model.detect(features, [query], [lesson])
            if len(boxes):
                on_target = box_iou(found.bboxes, boxes).amax(dim=1) > MIN_IOU
                true.append(float((found.scores * on_target).max()))
            else:
                false.append(float(found.scores.max()))
        print(
            f'{title}: alarms in {sum(x > threshold for x in false)} of {len(false)} empty frames '
            f'(top score {max(false):.2f}), found in {sum(x > threshold for x in true)} of '
            f'{len(true)} others (median score {np.median(true):.2f})'
        )


if __name__ == '__main__':
    main()
