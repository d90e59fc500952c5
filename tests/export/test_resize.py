import mmcv
import numpy as np
import pytest
import torch

from mmdet_ovext.export import build_resize

SHAPES = [
    ((48, 64), (77, 77)),
    ((300, 451), (64, 64)),
    ((100, 60), (50, 30)),
    ((40, 90), (40, 33)),
    ((1, 1), (5, 7)),
    ((700, 9), (33, 40)),  # recent versions of Pillow begin with the height here
    ((30, 2100), (20, 70)),
]


@pytest.mark.parametrize(
    ('backend', 'interpolation'),
    [('cv2', 'bilinear')]
    + [('pillow', name) for name in ('bilinear', 'bicubic', 'nearest', 'box', 'lanczos')],
)
def test_every_byte_equals_the_librarys(backend, interpolation):
    for source, target in SHAPES:
        image = np.random.default_rng(1).integers(256, size=(*source, 3), dtype=np.uint8)
        expected = mmcv.imresize(image, target[::-1], interpolation=interpolation, backend=backend)
        actual = build_resize(source, target, backend, interpolation)(torch.from_numpy(image))
        np.testing.assert_array_equal(actual.numpy(), expected)


def test_other_filters_of_opencv_are_refused():
    with pytest.raises(ValueError, match="OpenCV's area resize cannot be exported"):
        build_resize((4, 4), (2, 2), 'cv2', 'area')
