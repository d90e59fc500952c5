"""Notice a COCO file whose boxes are not [x, y, width, height] in pixels.

Real files have boxes that are tiny or that overhang the picture, so no single box counts either
way: another convention is named if it fits most boxes, and COCO's does not.
"""

import numpy as np

from ..records import FilePath, is_number

MAX_SAMPLE = 1000
STRAY_SHARE = 0.1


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


def _nearly_all(flags: np.ndarray | np.bool_) -> bool:
    """Allow for a share of stray boxes, and for one even in a small file."""
    return bool(flags.mean() > 0.5 and (~flags).sum() <= max(1, STRAY_SHARE * flags.size))


def _problem(boxes: np.ndarray, sizes: np.ndarray, areas: np.ndarray) -> str | None:
    """Judge (N, 4) boxes, given (N, 2) picture sizes, infinite where unknown, and (N,) areas."""
    starts, sides = boxes[:, :2], boxes[:, 2:]
    ends, fractional = starts + sides, (boxes % 1).any(axis=1)
    tiny = (boxes <= 1.05).all(axis=1) & (sides > 0).all(axis=1)
    if tiny.mean() > 0.5 and fractional[tiny].any():
        return 'look normalised, as fractions of the picture'
    cornered = (np.isfinite(sizes) & (sizes >= 200) & (ends <= 100.5)).all(axis=1)
    enough = len(boxes) >= 10 and _nearly_all(cornered)
    if enough and fractional[cornered].any() and ends[cornered].max() > 80:
        return 'look normalised, as percentages of the picture'

    overhanging = (ends - sizes > np.maximum(2, 0.1 * sides)).any(axis=1)
    many = max(2, STRAY_SHARE * len(boxes))
    if _nearly_all(ordered := (sides >= starts).all(axis=1)):
        fits = ordered & (sides <= 1.02 * sizes + 2).all(axis=1)
        as_corners = np.isclose(areas, (sides - starts).prod(axis=1), rtol=0.01)
        as_sides = np.isclose(areas, sides.prod(axis=1), rtol=0.01)
        by_area = _nearly_all(as_corners) and (as_corners & ~as_sides).any()
        if by_area or (fits.mean() > 0.5 and (overhanging & fits).sum() >= many):
            return 'look like corners (xyxy), [left, top, right, bottom]'
    fits = ((starts - sides / 2 >= -1) & (starts + sides / 2 <= sizes + 1)).all(axis=1)
    # Amodal boxes cross the left and top edges as often as the others, and centring mends none.
    if (mended := (overhanging & fits).sum()) >= many and (~fits).sum() <= max(1, mended / 5):
        return 'look centred (cxcywh), [centre x, centre y, width, height]'
    outside = (starts + sides / 2 > sizes).any(axis=1)
    if outside.sum() >= max(3, 0.25 * len(boxes)):
        return (
            f'lie outside their pictures in {outside.mean():.0%} of cases: x and y may be '
            'swapped, or the photos resized after labelling'
        )
    return None
