"""Whether ``ignore`` and empty frames silence a fixed camera's false alarms, and at what cost.

A JSON file beside the clip gives its `class`, and `frames` with xyxy `boxes` around moving regions.
Frames before the first listed one are empty, and some of them are learned from.
"""

import json
import tempfile
from pathlib import Path

import cv2
import torch
from torchvision.ops import box_iou

from mmdet_ovext import OVInferencer
from mmdet_ovext.apis import teach
from mmdet_ovext.media.video import read_video

from .owl_features import make_parser

MIN_IOU = 0.4  # moving regions are loose boxes


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument('clip', type=Path)
    parser.add_argument('--stride', type=int, default=20)
    parser.add_argument('--empty', type=int, nargs='+', default=range(0, 300, 60), help='frames')
    parser.add_argument('--ignore', nargs='+', default=['fire hydrant'])
    parser.add_argument('--place', type=float, nargs=4, default=(112, 54, 130, 86), help='its box')
    args = parser.parse_args()

    truth = json.loads(args.clip.with_suffix('.json').read_bytes())
    moving = {x['frame']: torch.tensor(x['boxes']).view(-1, 4) for x in truth['frames']}
    frames = {frame.index: frame.image for frame in read_video(args.clip, args.stride)}
    tested = [index for index in frames if index in moving]
    inferencer, place = OVInferencer(precision=args.precision), torch.tensor([args.place])

    with tempfile.TemporaryDirectory() as folder:
        for index in args.empty:
            cv2.imwrite(f'{folder}/{index}.png', frames[index])
        taught = Path(folder, 'taught.safetensors')
        teach(None, taught, empty=folder, classes=truth['class'], precision=args.precision)
        ways: dict = dict(plain={}, ignore=dict(ignore=args.ignore), empty=dict(taught=taught))
        for way, options in ways.items():
            results = inferencer([frames[index] for index in tested], truth['class'], **options)
            found = false = there = 0
            for index, result in zip(tested, results, strict=True):
                hits = box_iou(result.pred_instances.bboxes, moving[index]) > MIN_IOU
                found, false = found + hits.any(dim=0).sum(), false + (~hits.any(dim=1)).sum()
                there += (box_iou(result.pred_instances.bboxes, place) > MIN_IOU).sum()
            print(
                f'{way}: in {len(tested)} frames, {found} of {sum(len(moving[i]) for i in tested)} '
                f'objects found; {false} false boxes, {there} of them at the given place'
            )


if __name__ == '__main__':
    main()
