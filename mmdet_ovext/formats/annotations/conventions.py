"""Notice a COCO file whose boxes are not [x, y, width, height] in pixels.

Real files have boxes that are tiny or that overhang the picture, so no single box counts: another
convention is named only if it fits every box, and COCO's does not.
"""

import numpy as np

from ..records import FilePath, is_number

MAX_SAMPLE = 1000


def check_convention(dataset: dict, path: FilePath) -> None:
    """Raise ``ValueError`` with the likely convention, judging by an even sample of the boxes."""
    boxes = dataset['annotations']
    sample = boxes[:: len(boxes) // MAX_SAMPLE + 1]
    if not sample:
        return
    shown = {box['image_id'] for box in sample}
    sizes = {image['id']: _size(image) for image in dataset['images'] if image['id'] in shown}
    with np.errstate(all='ignore'):
        problem = _problem(
            np.array([box['bbox'] for box in sample], float),
            np.array([sizes[box['image_id']] for box in sample], float),
            np.array([box['area'] for box in sample], float),
        )
    if problem:
        raise ValueError(
            f'{path}: its boxes, such as {sample[0]["bbox"]}, {problem}; '
            "COCO's bbox is [left, top, width, height] in pixels"
        )


def _size(image: dict) -> list[float]:
    sides = image.get('width', 0), image.get('height', 0)
    return [side if is_number(side) and side > 0 else np.inf for side in sides]


def _problem(boxes: np.ndarray, sizes: np.ndarray, areas: np.ndarray) -> str | None:
    """Judge (N, 4) boxes, given (N, 2) picture sizes, infinite where unknown, and (N,) areas."""
    starts, sides = boxes[:, :2], boxes[:, 2:]
    ends, fractional = starts + sides, (boxes % 1).any()
    if fractional and boxes.max() <= 1.05:
        return 'look normalised, as fractions of the picture'
    large = np.isfinite(sizes).all() and sizes.min() >= 200
    if fractional and large and len(boxes) >= 10 and 80 < ends.max() <= 100.5:
        return 'look normalised, as percentages of the picture'

    overhanging = (ends - sizes > np.maximum(2, 0.1 * sides)).any(axis=1)
    misfit = overhanging.sum() >= max(2, 0.1 * len(boxes))
    if (sides >= starts).all() and (sides <= 1.02 * sizes + 2).all():
        as_corners = np.isclose(areas, (sides - starts).prod(axis=1), rtol=0.01)
        as_sides = np.isclose(areas, sides.prod(axis=1), rtol=0.01)
        if misfit or (as_corners.all() and not as_sides.all()):
            return 'look like corners (xyxy), [left, top, right, bottom]'
    if misfit and (starts - sides / 2 >= -1).all() and (starts + sides / 2 <= sizes + 1).all():
        return 'look centred (cxcywh), [centre x, centre y, width, height]'
    outside = (starts + sides / 2 > sizes).any(axis=1)
    if outside.sum() >= max(3, 0.25 * len(boxes)):
        return (
            f'lie outside their pictures in {outside.mean():.0%} of cases: x and y may be '
            'swapped, or the photos resized after labelling'
        )
    return None
