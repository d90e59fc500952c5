import argparse

import pytest
import torch


@pytest.fixture
def trunk(build_oln):
    state = build_oln().state_dict()
    return {k: v + 1 for k, v in state.items() if k.startswith(('backbone.', 'neck.'))}


def as_pretraining(trunk):
    """The layout of SoCo's own checkpoints, with their momentum copies and heads."""
    state = {f'module.{key}'.replace('backbone', 'encoder'): x for key, x in trunk.items()}
    others = ('encoder_k.conv1.weight', 'neck_k.fpn_convs.0.conv.weight', 'head.fc1.weight')
    state.update({f'module.{key}': torch.zeros(1) for key in others})
    return dict(model=state, opt=argparse.Namespace(arch='resnet50'), epoch=400)


def as_converted(trunk):
    head = {'roi_head.bbox_head.shared_fcs.0.weight': torch.zeros(1)}
    return dict(state_dict={**trunk, **head}, meta={})


@pytest.mark.parametrize('layout', [as_pretraining, as_converted])
def test_both_layouts_start_the_backbone_and_the_neck(build_oln, trunk, tmp_path, layout):
    torch.save(layout(trunk), tmp_path / 'soco.pth')
    model = build_oln(soco_weights=str(tmp_path / 'soco.pth'))
    model.init_weights()
    state = model.state_dict()
    assert all(state[key].equal(value) for key, value in trunk.items())


def test_weights_without_an_fpn_are_refused(build_oln, trunk, tmp_path):
    c4 = {key: value for key, value in trunk.items() if key.startswith('backbone.')}
    torch.save(as_pretraining(c4), tmp_path / 'c4.pth')
    with pytest.raises(ValueError, match=r'c4\.pth does not fit .* missing \(neck\.'):
        build_oln(soco_weights=str(tmp_path / 'c4.pth')).init_weights()


def test_no_code_runs(build_oln, code_pickle):
    with pytest.raises(ValueError, match='could run code'):
        build_oln(soco_weights=str(code_pickle)).init_weights()
