"""``ovext export`` on tiny seeded models. Converting one takes seconds, so few tests do."""

import json
import os
import re
import string
from pathlib import Path

import numpy as np
import pytest
import skimage.data
import torch
import transformers
from PIL import Image

from mmdet_ovext import OVInferencer, config_path
from mmdet_ovext.apis import calibrate
from mmdet_ovext.apis import export as api
from mmdet_ovext.apis.inference.request import make_request
from mmdet_ovext.formats.taught import write_taught
from mmdet_ovext.ops import tracing

ROOT = Path(__file__).resolve().parents[2]
SIZE = (120, 90)
NAMES = ['Cat', 'animal', 'hot dog', 'cup']  # 'animal' is a group, and 'cup' is taught
PHOTOS = [Image.fromarray(x).resize(SIZE) for x in (skimage.data.coffee(), skimage.data.rocket())]

pytestmark = pytest.mark.skipif(torch.__version__ < api.OLDEST_TORCH, reason='torch is too old')


def save_owl(folder, family, config_name):
    """Save a seeded OWL whose tokens are letters, and return its config."""
    letters = [*string.ascii_lowercase, *(f'{c}</w>' for c in string.ascii_lowercase)]
    tokens = ['!', *letters, '<|startoftext|>', '<|endoftext|>']
    (folder / 'vocab.json').write_text(json.dumps({token: i for i, token in enumerate(tokens)}))
    (folder / 'merges.txt').write_text('#version: 0.2\n')
    tower = dict(hidden_size=16, intermediate_size=16, num_hidden_layers=1, num_attention_heads=2)
    text = dict(vocab_size=55, bos_token_id=53, eos_token_id=54, max_position_embeddings=32)
    network = getattr(transformers, f'{family}ForObjectDetection')(
        getattr(transformers, f'{family}Config')(
            text_config=tower | text,
            vision_config=dict(tower, image_size=64, patch_size=8),
            projection_dim=16,
        )
    )
    torch.manual_seed(0)
    for key, parameter in network.named_parameters():
        scale = parameter[0].numel() ** -0.5 if parameter.dim() > 1 else 0.1
        parameter.data = scale * torch.randn_like(parameter)
        parameter.data += parameter.dim() == 1 and key.endswith('weight')
    network.box_head.dense2.bias.data[2:] += 1.5  # so that boxes overlap
    processor = getattr(transformers, f'{family}ImageProcessor')(size=dict(height=64, width=64))
    for part in (network, processor, transformers.CLIPTokenizer.from_pretrained(folder)):
        part.save_pretrained(folder)
    resize = dict(type='Resize', scale=(64, 64), backend='pillow', interpolation='bicubic')
    steps = [dict(type='LoadPicture'), *[resize] * (family == 'OwlViT'), dict(type='PackDetInputs')]
    (folder / 'tiny.py').write_text(
        f'_base_ = {str(config_path(config_name))!r}\nload_from = {str(folder)!r}\n'
        f'model = dict(repository={str(folder)!r}, max_per_img=60)\n'
        f'test_dataloader = dict(dataset=dict(pipeline={steps}))\n'
    )
    return folder / 'tiny.py'


@pytest.fixture(scope='module')
def owl(tmp_path_factory):
    config = save_owl(tmp_path_factory.mktemp('owl'), 'OwlViT', 'sinks/owlvit-b32_bgfp.py')
    return OVInferencer(config, device='cpu')


@pytest.fixture(scope='module')
def taught(owl, tmp_path_factory):
    torch.manual_seed(0)
    with owl.running():
        features = owl.model.token_features(*owl.prepare(np.array(PHOTOS[0]), ('cup',)))
    lesson = dict(centres=features.embeddings[::8], weights=torch.randn(8), support=torch.ones(8))
    lesson.update(box_delta=torch.tensor([0.1, -0.1, 0.2, 0.1]))
    record = dict(model='tiny', weights='tiny', identity=owl.identity(), seen=[])
    write_taught(path := tmp_path_factory.mktemp('taught') / 'cup.st', dict(cup=lesson), record)
    return path


def assert_same(outputs, sample):
    """Compare boxes, scores and labels with a sample's. Near ties may be in either order."""
    boxes, scores, labels = map(torch.as_tensor, outputs)
    expected = sample.pred_instances
    torch.testing.assert_close(scores, expected.scores, atol=1e-5, rtol=0)
    close = (labels[:, None] == expected.labels) & (
        (scores[:, None] - expected.scores).abs() < 1e-5
    )
    close &= (boxes[:, None] - expected.bboxes).abs().amax(dim=2) < 0.01
    assert close.any(dim=0).all() and close.any(dim=1).all()


def run_file(path, photo):
    from mmdet_ovext.export.onnx_file import OnnxDetector

    return OnnxDetector(path)(np.array(photo))


def test_the_command_and_the_manuals_example(ovext, owl, taught, tmp_path, capfd):
    options = dict(ignore='box', taught=taught)
    scores = owl(PHOTOS[0], NAMES, score_thr=0, **options)[0].pred_instances.scores
    threshold = scores[5:7].mean().item()
    arguments = ['export', '--model', owl.settings['model'], '--classes', *NAMES, '--size']
    arguments += [*map(str, SIZE), '--ignore', 'box', '--taught', taught, '--out', 'pets.onnx']
    assert ovext(*arguments, '--score-thr', repr(threshold)) == 0
    output = capfd.readouterr()
    assert re.search(r'model: (\d\d+) of \1 boxes agree', output.out) and not output.err
    assert [path.name for path in tmp_path.iterdir()] == ['pets.onnx']

    [example] = re.findall(r'```python\n(.*?)```', (ROOT / 'docs/export.md').read_text(), re.S)
    PHOTOS[0].save('garden.jpg')
    exec(example, variables := {})
    assert len(variables['scores']) > 1 and variables['names'] == NAMES
    outputs = [variables[name] for name in ('boxes', 'scores', 'labels')]
    assert_same(outputs, *owl('garden.jpg', NAMES, score_thr=threshold, **options))
    assert_same(
        run_file('pets.onnx', PHOTOS[1]), *owl(PHOTOS[1], NAMES, None, threshold, **options)
    )

    session = variables['session']
    assert [(x.name, x.type, x.shape) for x in session.get_inputs()] == [
        ('image', 'tensor(uint8)', [90, 120, 3])
    ]
    assert [x.name for x in session.get_outputs()] == ['boxes', 'scores', 'labels']
    metadata = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    expected = dict(format_version=1, model='tiny.py', score_thr=threshold, ignore=['box'])
    assert metadata.items() >= expected.items()
    content = Path('pets.onnx').read_bytes()
    assert re.match(api.SIGNATURE, content)
    for trace in (ROOT, tmp_path.parent, 'site-packages', 'File "', 'pkg.torch'):
        assert str(trace).encode() not in content


def test_a_wrong_graph_is_caught_though_no_box_passes_the_threshold(owl, tmp_path, monkeypatch):
    build = api.build_resize
    monkeypatch.setattr(api, 'build_resize', lambda *args: build(*args[:3], 'bilinear'))
    (out := tmp_path / 'old.onnx').write_bytes(earlier := b'\x08\n\x12\x0bmmdet_ovext')
    with pytest.raises(
        ValueError, match=r'does not give the boxes of the model.*\d+ of \d+ differ'
    ):
        api.export_onnx('cat', out, size=SIZE, score_thr=1, model=owl.settings['model'])
    assert list(tmp_path.iterdir()) == [out] and out.read_bytes() == earlier


def assert_graph_agrees(inferencer, monkeypatch, *args, **options):
    """Run a graph in torch, along the branches that an export records. Return the model's boxes."""
    [expected] = inferencer(PHOTOS[0], *args, **options)
    request = inferencer.accept(make_request(*args, **options))
    with inferencer.running(), monkeypatch.context() as patch:
        graph = api.build_graph(inferencer, request, SIZE)
        patch.setattr(tracing, '_is_exporting', lambda: True)
        outputs = graph(torch.from_numpy(np.array(PHOTOS[0])), api.graph_thresholds(request))
    assert len(expected.pred_instances)
    assert_same(outputs, expected)
    return expected.pred_instances


def test_per_class_lifts_the_cap(owl, monkeypatch):
    assert len(assert_graph_agrees(owl, monkeypatch, NAMES, True, 0)) > 60


@pytest.mark.parametrize('per_class', [False, True])
def test_grounding_dino_with_sinks(grounding_config, monkeypatch, per_class):
    inferencer = OVInferencer(grounding_config, sinks=2, sink_init='random', sink_discard='joint')
    assert_graph_agrees(inferencer, monkeypatch, ['cat', 'sink'], per_class, 0)


def test_owlv2_holds_its_processor(tmp_path, monkeypatch):
    inferencer = OVInferencer(save_owl(tmp_path, 'Owlv2', 'sinks/owlv2_bgfp.py'))
    assert_graph_agrees(inferencer, monkeypatch, NAMES, False, 0.1)


def test_a_low_calibration_keeps_only_the_best_box(owl, tmp_path, monkeypatch):
    (tmp_path / 'empty').mkdir()
    for shade in range(5):
        Image.new('RGB', SIZE, (shade,) * 3).save(tmp_path / f'empty/{shade}.png')
    file = tmp_path / 'gate.json'
    calibrate(tmp_path / 'empty', ['cat', 'dog'], 0.5, file, model=owl.settings['model'])
    file.write_text(json.dumps(json.loads(file.read_text()) | dict(score_thr=0.001)))
    monkeypatch.setattr(owl, 'score_thr', 1)
    assert len(assert_graph_agrees(owl, monkeypatch, ['dog', 'cat'], calibration=file)) == 1


@pytest.mark.parametrize(
    ('options', 'cause'),
    [
        (dict(min_object=32), r'tiles \(min_object'),
        (dict(precision='bf16'), 'precision bf16 cannot be exported'),
        (dict(device='cuda'), 'not on device cuda'),
        (dict(size=(0, 90)), 'size must be'),
        (dict(size=(120, 10_001)), 'size must be'),
        (dict(size=(120.5, 90)), 'size must be'),
        (dict(), 'ColorDetector cannot be exported'),
        (dict(out_file='mine.onnx'), 'mine.onnx does not look like an output'),
    ],
)
def test_refusals(color_model, tmp_path, monkeypatch, options, cause):
    monkeypatch.chdir(tmp_path)
    Path('mine.onnx').write_bytes(b'\x08\n\x12\x07pytorch')
    with pytest.raises(ValueError, match=cause):
        api.export_onnx('red', **dict(out_file='a.onnx', size=SIZE, model=color_model()) | options)
    assert [path.name for path in tmp_path.iterdir()] == ['mine.onnx']


def test_an_old_torch_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(torch, '__version__', type(torch.__version__)('2.1.2+cpu'))
    with pytest.raises(ValueError, match='needs torch 2.14 or later, and this is 2.1.2'):
        api.export_onnx('cat', tmp_path / 'a.onnx', size=SIZE)


def test_a_step_that_is_no_resize_is_named(owl, tmp_path):
    config = Path(owl.settings['model']).read_text()
    pack = "{'type': 'PackDetInputs'}"
    (tmp_path / 'padded.py').write_text(
        config.replace(pack, f"dict(type='Pad', size_divisor=32), {pack}")
    )
    with pytest.raises(ValueError, match='pipeline with Resize, Pad cannot be exported'):
        api.export_onnx('cat', tmp_path / 'a.onnx', size=SIZE, model=tmp_path / 'padded.py')


def test_a_layer_that_cannot_be_recorded_is_one_line_of_error(owl, tmp_path, monkeypatch):
    class InNumPy(torch.nn.Module):
        def forward(self, image):
            return torch.from_numpy(image.numpy())

    monkeypatch.setattr(api, 'build_resize', lambda *_: InNumPy())
    with pytest.raises(ValueError, match=r'\Atiny.py cannot be exported: .*numpy.*\Z'):
        api.export_onnx('cat', tmp_path / 'a.onnx', size=SIZE, model=owl.settings['model'])


def test_importing_the_package_turns_telemetry_off():
    assert os.environ['ORT_DISABLE_TELEMETRY'] == '1'


def test_a_file_that_cannot_be_checked_is_not_written(owl, tmp_path, monkeypatch):
    monkeypatch.setattr(api, 'MIN_SCORE', 1)
    with pytest.raises(ValueError, match='could not be checked.*--test-photo'):
        api.export_onnx('cat', tmp_path / 'a.onnx', size=SIZE, model=owl.settings['model'])
