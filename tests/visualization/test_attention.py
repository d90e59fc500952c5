import matplotlib
import numpy as np
from PIL import Image

from mmdet_ovext.visualization.attention import GAP, draw_attention, tile_maps

INFERNO = matplotlib.colormaps['inferno']


def color(share, grey):
    return 0.35 * grey + 0.65 * np.array(INFERNO(share**0.5)[:3])


def test_heads_go_across_and_scales_down_on_one_scale():
    fine = np.zeros((2, 2, 2))
    fine[1, 0, 1] = 0.25  # the second head's upper right cell
    coarse = np.array([0.04, 1.0]).reshape(2, 1, 1)
    tiles = tile_maps(Image.new('L', (8, 4), 255), [fine, coarse], coverage=(1, 1))

    expected = np.ones((2 * (4 + GAP), 2 * (8 + GAP), 3))
    right, down = 8 + GAP, 4 + GAP
    expected[:4, :8] = expected[:4, right : right + 8] = color(0.0, 1)
    expected[:2, right + 4 : right + 8] = color(0.25, 1)
    expected[down : down + 4, :8] = color(0.04, 1)
    expected[down : down + 4, right : right + 8] = color(1.0, 1)
    np.testing.assert_allclose(tiles, expected, atol=0.01)


def test_cells_on_padding_are_left_out():
    shares = np.array([[[0.0, 0.25, 1.0], [1.0, 1.0, 1.0]]])
    tiles = tile_maps(Image.new('L', (2, 1), 0), [shares], coverage=(2 / 3, 1 / 2))
    np.testing.assert_allclose(tiles[0, :2], [color(0.0, 0), color(0.25, 0)], atol=0.01)


def test_panels_keep_their_order_and_captions_are_not_formulas():
    panels = {r'$\nonsense$': [np.full((4, 3, 3), 0.25)], 'b': [np.full((4, 3, 3), 0.64)]}
    picture = np.asarray(draw_attention(np.zeros((30, 40, 3), np.uint8), [panels], r'$\bad$')) / 255
    left, right = (
        np.nonzero(np.abs(picture - color(share, 0)).max(2) < 0.01)[1] for share in (0.25, 0.64)
    )
    assert min(len(left), len(right)) > 4 * 100 * 75  # four tiles each, at nearly full size
    assert left.max() < right.min()
