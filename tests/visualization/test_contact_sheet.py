import numpy as np

from mmdet_ovext.visualization.boxes import class_color
from mmdet_ovext.visualization.contact_sheet import COLUMNS, TILE, contact_sheet, draw_tile


def test_a_tile_shrinks_the_boxes_with_the_photo_and_prints_their_weights():
    photo = np.zeros((TILE, 2 * TILE, 3), np.uint8)
    tile, other = (draw_tile(photo, [[200, 100, 400, 300]], [w]) for w in (0.25, 0.75))
    top = TILE // 4  # the photo is centred
    assert tile.getpixel((100, top + 100)) == tile.getpixel((150, top + 150)) == class_color(0)
    assert tile.getpixel((150, top + 100)) == (0, 0, 0)
    assert tile.tobytes() != other.tobytes()


def test_tiles_fill_rows():
    shades = range(COLUMNS + 1)
    sheet = contact_sheet([draw_tile(np.full((9, 9, 3), x, np.uint8), [], []) for x in shades])
    assert sheet.size == (COLUMNS * TILE, 2 * TILE)
    corners = [(TILE, 0), (0, TILE), (TILE, TILE)]
    assert [sheet.getpixel(corner)[0] for corner in corners] == [1, COLUMNS, 255]
    assert contact_sheet([]).size == (COLUMNS * TILE, TILE)
