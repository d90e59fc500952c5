"""The arithmetic of the scripts in benchmarks/ that docs/papers.md names."""

import copy
import importlib
import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from mmdet.models.utils.vlfuse_helper import BiAttentionBlock
from mmengine.structures import InstanceData
from PIL import Image

from mmdet_ovext.apis.runs import Run
from mmdet_ovext.formats import Answer, ProbeSource, read_probe_set
from mmdet_ovext.models.grounding.fusion import fuse

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    monkeypatch.syspath_prepend(ROOT / 'tools')
    return lambda name: importlib.import_module(f'benchmarks.{name}')


@pytest.fixture
def data(tmp_path):
    """Photo i is of shade 10 i. Dogs are everywhere, and neither cats nor yaks."""
    boxes = {
        1: [[5, 5, 10, 10]],
        2: [[0, 5, 90, 90]],  # at the border
        3: [[5, 5, 80, 80], [20, 20, 64, 64]],  # one on the other
        4: [[5, 5, 30, 20]],
    }
    for i in boxes:
        Image.new('L', (100, 100), 10 * i).save(tmp_path / f'{i}.png')
    dataset = dict(
        images=[dict(id=i, file_name=f'{i}.png', width=100, height=100) for i in boxes],
        categories=[dict(id=i, name=x) for i, x in enumerate(['dog', 'cat', 'yak'], start=1)],
        annotations=[dict(image_id=i, category_id=1, bbox=x) for i in boxes for x in boxes[i]],
    )
    (tmp_path / 'ann.json').write_text(json.dumps(dataset))
    return read_probe_set(ProbeSource(tmp_path / 'ann.json', tmp_path))


def test_false_boxes_by_class_and_by_large_objects(script, data):
    counts = {1: (9, 9, 9, 9), 2: (0, 2, 4, 0), 3: (1, 1, 1, 1)}  # by class, then by photo
    answers = [
        Answer(i, c, np.array([0.9] * counts[c][i - 1] + [0.25]), None) for i, c in data.prompts()
    ]
    found = script('false_positive_causes').analyse(Run('', answers, data), ['Cat', 'dog'], 0.25)
    assert found == dict(common=[1.5], other=[1], pearson_r=pytest.approx(1))  # 0, 1, 2, 0 large


def test_a_disabled_head_is_one_without_values_until_the_block_ends(script):
    torch.manual_seed(0)
    block = BiAttentionBlock(8, 8, 16, num_heads=4, init_values=1.0).eval()
    oracle = copy.deepcopy(block)
    for parameter in oracle.attn.values_l_proj.parameters():
        parameter.data[8:12] = 0
    model = SimpleNamespace(encoder=SimpleNamespace(fusion_layers=[block]))
    inputs = torch.randn(1, 6, 8), torch.randn(1, 3, 8), torch.zeros(1, 3)
    with torch.no_grad():
        before = fuse(block, *inputs)[0]
        with script('other_remedies').disabled_heads(model, [(0, 2)]):
            during = fuse(block, *inputs)[0]
        torch.testing.assert_close(during, fuse(oracle, *inputs)[0])
        assert not torch.allclose(during, before) and torch.equal(fuse(block, *inputs)[0], before)


def test_the_exemplar_is_whole_and_alone_and_its_boxes_are_dropped(script, data):
    remedies = script('other_remedies')
    [(name, crops)] = remedies.candidate_exemplars(data).items()
    assert (name, [crop.max() for crop in crops]) == ('dog', [40, 10, 20])
    canvas = remedies.add_margin(np.zeros((50, 100, 3), np.uint8), crops[0])
    rows, columns = (canvas[..., 0] == 40).nonzero()
    assert canvas.shape == (50, 140, 3) and not canvas[:, :100].any()
    assert (columns.min(), columns.max(), rows.min(), rows.max()) == (102, 137, 13, 36)
    boxes = torch.tensor([[102.0, 13, 138, 37], [70, 0, 110, 9], [90, 0, 140, 9]])
    kept = remedies.outside_margin(InstanceData(bboxes=boxes), 100)
    assert kept.bboxes.tolist() == [[70, 0, 100, 9]]


def test_the_queries_of_the_tsne(script):
    pytest.importorskip('sklearn')
    ious = torch.tensor([[0.9, 0, 0], [0.5, 0, 0], [0.3, 0.3, 0], [0, 0, 0.8], *[[0, 0, 0]] * 3])
    match = torch.tensor([0.2, 0.3, 0.9, 0.9, 0.1, 0.5, 0.4])
    chosen = script('confidence_bias').choose_queries(ious, match, ['novel', 'base', ''])
    assert chosen == [('novel', 1), ('background', 5), ('background', 6)]
