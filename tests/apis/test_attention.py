"""The panels of the shipped gdino-mini, against the detector's own numbers."""

import importlib
from importlib.resources import files

import numpy as np
import pytest
from PIL import Image

from mmdet_ovext import OVInferencer
from mmdet_ovext.apis import attention
from mmdet_ovext.media.images import read_image
from mmdet_ovext.paths import resource_path

CAT = files('skimage.data') / 'chelsea.png'


@pytest.fixture(scope='module')
def inferencer():
    return OVInferencer('gdino-mini', device='cpu', sinks=8, sink_init='mean')


@pytest.fixture
def panels(inferencer, monkeypatch):
    """Return the rows of panels that would be drawn."""
    monkeypatch.setattr(attention, 'draw_attention', lambda image, rows, title, coverage: rows)
    return lambda *args, **options: attention.attention_picture(inferencer, CAT, *args, **options)


def test_panels_are_each_class_without_and_with_sinks_and_then_the_sinks(inferencer, panels):
    _, bus = panels(['cat', 'bus'], layer=1)
    assert list(bus) == ['“bus” without sinks', '“bus” with sinks', 'the sinks']
    image, sample = inferencer.prepare(read_image(CAT), ('cat', 'bus'))
    with inferencer.running():
        with_sinks = inferencer.model.attention_maps(image, sample, 1)
        del sample.sinks
        without = inferencer.model.attention_maps(image, sample, 1)
    assert without[0][:, 2].max() == 0 < with_sinks[0][:, 2].min()
    sources = [(without, 1), (with_sinks, 1), (with_sinks, 2)]
    for panel, (maps, group) in zip(bus.values(), sources, strict=True):
        for shown, scale in zip(panel, maps, strict=True):
            np.testing.assert_allclose(shown, scale[:, group], atol=1e-6)


def test_per_class_shows_each_class_as_if_it_were_alone(panels):
    [alone], apart = panels('bus'), panels(['cat', 'bus'], per_class=True)
    for caption, maps in alone.items():
        np.testing.assert_allclose(apart[1][caption][0], maps[0], atol=1e-6)


def test_without_sinks_there_is_one_panel(inferencer, panels, monkeypatch):
    monkeypatch.setattr(inferencer.pipeline, 'transforms', inferencer.pipeline.transforms[:-1])
    assert [list(row) for row in panels('cat')] == [['“cat” without sinks']]


def test_padding_is_not_drawn_over_the_photo(inferencer, monkeypatch):
    monkeypatch.setattr(attention, 'draw_attention', lambda *args, coverage: coverage)
    assert attention.attention_picture(inferencer, CAT, 'cat') == pytest.approx((1, 1))
    monkeypatch.setattr(inferencer.model.data_preprocessor, 'pad_size_divisor', 128)
    assert attention.attention_picture(inferencer, CAT, 'cat') == pytest.approx((320 / 384,) * 2)


def test_the_command_writes_the_picture(inferencer, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(resource_path('tools'))
    monkeypatch.setattr(attention, 'OVInferencer', lambda **options: inferencer)
    options = ['--classes', 'cat', '--layer', '1', '--out', str(tmp_path / 'new/maps.PNG')]
    assert importlib.import_module('ovext.cli').main(['attention', str(CAT), *options]) == 0
    expected = attention.attention_picture(inferencer, CAT, 'cat', layer=1)
    assert np.array_equal(Image.open(tmp_path / 'new/maps.PNG'), expected)


def test_mistakes_are_named(inferencer, color_model, tmp_path):
    with pytest.raises(ValueError, match='layer must be from 0 to'):
        attention.attention_picture(inferencer, CAT, 'cat', layer=99)
    with pytest.raises(ValueError, match='13 classes were given; a picture holds 12'):
        attention.attention_picture(inferencer, CAT, list('abcdefghijklm'))
    with pytest.raises(ValueError, match='colors.py has no attention maps'):
        attention.attention_picture(OVInferencer(color_model()), CAT, 'red')
    with pytest.raises(ValueError, match='must end in .png'):
        attention.save_attention(CAT, 'cat', tmp_path / 'maps.txt')
    with pytest.raises(ValueError, match='could overwrite this input'):
        attention.save_attention(tmp_path / 'a.png', 'cat', tmp_path / 'a.png')
