"""``ovext compare-sinks``, on the toy whose false boxes score 0.6, or 0.6 / 8 with 8 sinks."""

from pathlib import Path

import numpy as np
import pytest
from mmengine.config import Config
from PIL import Image

from mmdet_ovext import OVInferencer
from mmdet_ovext.apis import sink_comparison
from mmdet_ovext.visualization.boxes import class_color
from mmdet_ovext.visualization.panels import FONT_SIZE, GAP, PANEL


@pytest.fixture
def model(toy):
    config = Config.fromfile(path := toy())
    config.test_dataloader.dataset.pipeline.append(dict(type='SinkPromptTransform', num_sinks=8))
    path.write_text(config.pretty_text)
    return path


@pytest.mark.parametrize('options', [{}, dict(per_class=True), dict(per_class=True, score_thr=0)])
def test_each_side_has_the_boxes_of_a_call(model, data, monkeypatch, options):
    monkeypatch.setattr(sink_comparison, 'draw_panel', lambda _, found: found)
    monkeypatch.setattr(sink_comparison, 'join_panels', lambda *args: args)
    asked = data.photos / '21.png', ['red', 'blue']
    headings, [row] = sink_comparison.comparison_picture(OVInferencer(model), *asked, **options)
    assert headings == ['no sinks', '8 mean sinks, argmax']
    for found, count in zip(row, (0, 8), strict=True):
        expected = OVInferencer(model, sinks=count)(*asked, **options)[0].pred_instances
        assert found.label_names == expected.label_names
        assert found.scores.tolist() == expected.scores.tolist()


def test_the_false_box_is_drawn_on_the_left_alone(ovext, model, data):
    photos = [data.photos / '21.png', data.photos / '0.png']
    options = ['--classes', 'blue', '--model', model, '--out', 'both.png']
    assert ovext('compare-sinks', *photos, *options) == 0
    assert ovext('compare-sinks', *photos, *options) == 0  # over its own picture
    drawn = (np.asarray(Image.open('both.png')) == class_color(0)).all(2)
    assert drawn.shape == (2 * FONT_SIZE + 2 * (64 + GAP), 2 * PANEL + 3 * GAP)
    first_row = drawn[: 2 * FONT_SIZE + 64]
    assert first_row.nonzero()[1].min() == GAP + int(21 * 6.4)
    assert not drawn[:, PANEL + GAP :].any()


def test_mistakes_are_named(ovext, model, toy, data, capsys):
    photo = data.photos / '0.png'
    Image.new('RGB', (4, 4)).save('mine.png')
    for arguments, message in [
        ([photo, '--sinks', '0'], 'no attention sinks to compare'),
        ([photo, '--model', toy()], 'no attention sinks to compare'),
        ([photo] * 25, 'a picture holds 1 to 24'),
        (['gone.png'], 'gone.png: no such photo'),
        ([photo, '--out', photo], 'could overwrite this input'),
        ([photo, '--out', 'mine.png'], 'does not look like an output'),
    ]:
        assert ovext('compare-sinks', '--model', model, *arguments, '--classes', 'red') == 2
        assert message in capsys.readouterr().err
    assert not Path('outputs').exists()
