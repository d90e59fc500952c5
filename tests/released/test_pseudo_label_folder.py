"""The hashes are those that release 0.3.0 wrote to ``run.json`` for each config."""

import pytest

from mmdet_ovext import config_path
from mmdet_ovext.apis.pseudo_labels.settings import (
    hash_settings,
    read_settings,
    settings_for_folder,
)
from mmdet_ovext.storage import write_json

MINI, FULL = 'oln-mini_clip-r50_ov-voc.py', 'oln_r50-fpn_8xb2-8e_ov-coco.py'
OWN_LIMIT = 'pseudo_labels = dict(filter=dict(max_known_iou=0.4))'
HASHES = {
    (MINI, ''): '681ab1a6a591eab700ab8f22c62524c178caeed5c1b8ca82b68379a8d8fabae3',
    (MINI, OWN_LIMIT): '3fbd514a30dc09626c217481625a1c6314f6b69d432e75f50ff726242b41a4f4',
    (FULL, ''): 'cd16596321829dbd809abf45934f124b0b6b798d2eb3fb85de69ca7ffbe9bbb4',
}


def settings(folder, base, line, recorded):
    path = folder / 'config.py'
    path.write_text(f'_base_ = [{config_path(f"open_world/{base}")!r}]\n{line}')
    write_json(folder / 'out/run.json', dict(format_version=1, config=recorded))
    return settings_for_folder(read_settings(path), folder / 'out')


@pytest.mark.parametrize(
    ('base', 'line', 'limits'),
    [(MINI, '', (0.5, 0.8)), (MINI, OWN_LIMIT, (0.4, 0.8)), (FULL, '', (0.3, 1))],
)
def test_a_run_goes_on_with_the_settings_that_it_was_started_with(tmp_path, base, line, limits):
    write_json(tmp_path / 'out/round1/boxes.json', [])
    with pytest.warns(UserWarning, match='started by mmdet_ovext 0.3.0'):
        config = settings(tmp_path, base, line, HASHES[base, line])
    assert hash_settings(config) == HASHES[base, line]
    found = config.pseudo_labels.filter
    assert (found.max_known_iou, found.max_inside_known) == limits


def test_a_run_with_no_results_takes_the_present_settings(tmp_path):
    assert settings(tmp_path, MINI, '', HASHES[MINI, '']).pseudo_labels.filter.max_known_iou == 0.3


def test_other_settings_do_not_pass_for_those_of_the_run(tmp_path):
    write_json(tmp_path / 'out/round1/boxes.json', [])
    config = settings(tmp_path, MINI, OWN_LIMIT, HASHES[MINI, ''])
    assert config.pseudo_labels.filter.max_known_iou == 0.4
    assert hash_settings(config) != HASHES[MINI, '']
